"""`plyfleet versions`, `promote`, `publish`, `export` and `remove`."""

from contextlib import AbstractContextManager, closing
from dataclasses import replace

from broker.wire.errors import BadRequest
from broker.wire.keys import check_name
from workers.options import tools
from workers.options.shared import FleetOptions
from workers.runs.keeping import ask_up
from workers.runs.library import Library, open_library
from workers.runs.listing import describe_label, print_versions


def show(options: tools.VersionsOptions) -> None:
    with _open(options.model, options) as library:
        print_versions(library.model, library.read(), as_json=options.as_json)


def promote(options: tools.PromoteOptions) -> None:
    version, label, unlabel = options.version, options.label, options.unlabel
    if [version is not None, options.release, unlabel is not None].count(True) != 1:
        raise BadRequest("give one of VERSION, --release and --unlabel LABEL")
    with _open(options.model, options) as library, library.editing() as registry:
        if version is not None:
            before, after = registry.catalog(), registry.promote(version, label)
            print(describe_label(after, label))
            if len(after.overruled) < len(before.overruled) and after.head != before.head:
                print(f"version {after.head} leads again, and version {before.head} is a trial")
        elif unlabel is None:
            print(describe_label(registry.release(), "current"))
        else:
            registry.catalog().resolve(check_name(unlabel, "label"))
            registry.unlabel(unlabel)
            print(f"removed the label {unlabel}")


def publish(options: tools.PublishOptions) -> None:
    from workers.models.formats.files import graph_in, read_model_file

    file, label = options.file, options.label
    with _open(options.model, options) as library, library.editing() as registry:
        manifest, weights = read_model_file(file, registry.find(), options.outputs)
        catalog = registry.publish(manifest, weights, label=label, notes={"file": file.name})
        if graph := graph_in(file, manifest):
            library.keep_graph(manifest, graph)
        print(describe_label(catalog, label))


def export(options: tools.ExportOptions) -> None:
    from workers.models.formats import files
    from workers.models.sources.opening import open_source
    from workers.models.sources.specs import parse_specs

    (spec,) = parse_specs([options.model], outputs=options.outputs)
    with _open(spec.name, options) as library:
        chosen = (catalog := library.read()).resolve(options.version)
        weights = library.weights(chosen)
    game = chosen.manifest.game or catalog.game
    chosen = replace(chosen, manifest=replace(chosen.manifest, game=game, planes=catalog.planes))
    with closing(open_source(spec)) as source:
        source.graphs = library.folder.graphs
        files.export(chosen, weights, options.file, source)
    print(f"wrote version {chosen.number} of {spec.name} to {options.file}")


def remove(options: tools.RemoveOptions) -> None:
    with _open(options.model, options) as library:
        moved = ask_up(library.folder, library.registry.transport.url) or library.remove()
        print(f"removed {library.model}")
    if moved:
        print(f"its folder is now {moved}; delete that when you no longer want it")
    else:
        print("a trainer that has a folder of it elsewhere would restore it from there")


def _open(model: str, options: FleetOptions) -> AbstractContextManager[Library]:
    return open_library(
        model, options.data_dir, options.redis, options.namespace, options.redis_first
    )

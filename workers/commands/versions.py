"""`plyfleet versions`, `promote`, `publish`, `export` and `remove`."""

from pathlib import Path
from typing import Annotated

import typer

from workers.commands import options
from workers.commands.options import option

app = typer.Typer()

_VERSION_HELP = "A number, a label, or current~N."


@app.command()
def versions(
    model: options.ModelName,
    as_json: options.Json = False,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """List a model's kept versions and their labels."""
    from workers.runs.library import open_library
    from workers.runs.listing import print_versions

    with open_library(model, data_dir, redis, namespace) as library:
        print_versions(library.model, library.read(), as_json=as_json)


@app.command()
def promote(
    model: options.ModelName,
    version: Annotated[str | None, typer.Argument(help=_VERSION_HELP)] = None,
    label: Annotated[str, option("--label", "The label to move.")] = "current",
    release: Annotated[
        bool, option("--release", "Let the trainer or the arena move `current` again.")
    ] = False,
    unlabel: Annotated[
        str | None, option("--unlabel", "Remove a label of your own.", metavar="LABEL")
    ] = None,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Move a label to a version. Moving `current` pins it there until --release."""
    from broker.wire.errors import BadRequest
    from broker.wire.keys import check_name
    from workers.runs.library import open_library
    from workers.runs.listing import describe_label

    if [version is not None, release, unlabel is not None].count(True) != 1:
        raise BadRequest("give one of VERSION, --release and --unlabel LABEL")
    with open_library(model, data_dir, redis, namespace) as library, library.editing() as registry:
        if version is not None:
            typer.echo(describe_label(registry.promote(version, label), label))
        elif unlabel is None:
            typer.echo(describe_label(registry.release(), "current"))
        else:
            registry.catalog().resolve(check_name(unlabel, "label"))
            registry.unlabel(unlabel)
            typer.echo(f"removed the label {unlabel}")


@app.command()
def publish(
    model: options.ModelName,
    file: Annotated[Path, typer.Argument(help="A .keras, .safetensors or .onnx file.")],
    label: Annotated[
        str, option("--label", "Publish under this label, and leave `current` where it is.")
    ] = "current",
    outputs: options.Outputs = None,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Add a file as a model's next version, and pin `current` to it."""
    from workers.models.formats.files import read_model_file
    from workers.models.networks import needs_graph_file
    from workers.models.sources.specs import KERAS_SUFFIXES
    from workers.runs.library import open_library
    from workers.runs.listing import describe_label

    with open_library(model, data_dir, redis, namespace) as library, library.editing() as registry:
        manifest, weights = read_model_file(file, registry.find(), outputs)
        catalog = registry.publish(manifest, weights, label=label, notes={"file": file.name})
        has_graph = needs_graph_file(manifest) and file.suffix in KERAS_SUFFIXES
        if has_graph and library.is_mirrored():
            library.folder.graphs.keep(manifest, file.expanduser().read_bytes())
        typer.echo(describe_label(catalog, label))


@app.command()
def export(
    model: options.ModelSource,
    file: Annotated[Path, typer.Argument(help="A .tflite, .keras, .safetensors or .onnx file.")],
    version: Annotated[str, option("--version", _VERSION_HELP)] = "current",
    outputs: options.Outputs = None,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Write a version to a file, in the format of its suffix."""
    from contextlib import closing

    from workers.models.formats import files
    from workers.models.sources.opening import open_source
    from workers.models.sources.specs import parse_specs
    from workers.runs.library import open_library

    (spec,) = parse_specs([model], outputs=outputs)
    with open_library(spec.name, data_dir, redis, namespace) as library:
        chosen = library.read().resolve(version)
        weights = library.weights(chosen)
    with closing(open_source(spec)) as source:
        source.graphs = library.folder.graphs
        files.export(chosen, weights, file, source)
    typer.echo(f"wrote version {chosen.number} of {spec.name} to {file}")


@app.command()
def remove(
    model: options.ModelName,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Delete a model from Redis, and set its folder aside so that it does not come back."""
    from workers.runs.keeping import ask_up
    from workers.runs.library import open_library

    with open_library(model, data_dir, redis, namespace) as library:
        moved = ask_up(library.folder, library.registry.transport.url) or library.remove()
        typer.echo(f"removed {library.model}")
    if moved:
        typer.echo(f"its folder is now {moved}; delete that when you no longer want it")
    else:
        typer.echo("a trainer that has a folder of it elsewhere would restore it from there")

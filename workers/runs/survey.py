"""What `status` reports: the models in Redis, and the runs that are only in the data folder."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from broker.connection.transport import Transport
from broker.registry.catalog import Catalog
from broker.registry.directory import Directory
from broker.wire.errors import AccessDenied, Disconnected, UnknownModel
from workers.options.tools import StatusOptions
from workers.report.observer import Observer, Report
from workers.report.ratings import parse_report
from workers.report.remedies import Remedies, first_worker, folder_option, program
from workers.report.screens import draw
from workers.report.snapshot import Snapshot
from workers.runs.folder import ModelFolder, models_in
from workers.runs.library import is_default, is_stopped_up, open_library

_VERSIONS_SHOWN = 8


def status(options: StatusOptions) -> None:
    data_dir, namespace = options.data_dir, options.namespace
    where, reports = survey(options)
    if options.as_json:
        models = {report.snapshot.model: report.to_json() for report in reports}
        print(json.dumps({"redis": where, "namespace": namespace, "models": models}))
        return
    print(f"{where}, namespace {namespace}" if where else f"{data_dir}, with no Redis")
    if not reports:
        print(f"no model is registered; try {_first_command(options, where)}")
    console = Console()
    for report in reports:
        console.print("", draw(report, _VERSIONS_SHOWN, whole_commands=True), crop=False)


def _first_command(options: StatusOptions, where: str | None) -> str:
    if where is None:
        return _in_folder(options.data_dir).command("up", "tictactoe", "--selfplay")
    with Transport(options.redis, options.namespace) as transport:
        return first_worker(transport)


def _in_folder(data_dir: Path) -> Remedies:
    return Remedies(folder_option(data_dir), program=program())


def survey(options: StatusOptions) -> tuple[str | None, list[Report]]:
    """The Redis that answered, if one did, and a report on each model."""
    models, data_dir, url = options.model, options.data_dir, options.redis
    namespace, saved = options.namespace, {}
    # Whoever names a Redis and no folder is asking whether that Redis is well.
    if url is None or not is_default(data_dir):
        for model in models or models_in(data_dir):
            with open_library(model, data_dir, url, namespace, options.redis_first) as library:
                catalog = library.folder.catalog()
                if catalog and (library.why_offline or not library.registry.find()):
                    saved[model] = report_on(library.folder, catalog)
    where, reports = None, list(saved.values())
    rest = [model for model in models or () if model not in saved]
    if url is None and is_stopped_up(data_dir):  # whose runs are on no other server
        if rest:
            raise UnknownModel(f"there is no run in {data_dir / rest[0]}")
        return where, reports
    if models and not rest:
        return where, reports
    away = (Disconnected, AccessDenied) if saved and not rest else ()
    with Transport(url, namespace) as transport, suppress(*away):
        names = rest or [name for name in Directory(transport).names() if name not in saved]
        where, reports = transport.where, _observe(transport, names, options) + reports
    return where, reports


def _observe(transport: Transport, names: list[str], options: StatusOptions) -> list[Report]:
    directory = Directory(transport)
    observer = Observer(transport, options.window, options.data_dir)
    known = directory.names()
    snapshots = [observer.look(name).snapshot for name in names]
    for snapshot in snapshots:
        if snapshot.model not in known and not (snapshot.processes or snapshot.versions):
            raise directory.unknown(snapshot.model)
    if any(snapshot.processes for snapshot in snapshots):
        time.sleep(options.window)
    return [observer.look(name) for name in names]


def report_on(folder: ModelFolder, catalog: Catalog) -> Report:
    warnings = []
    try:
        rated = json.loads(folder.ratings.read_bytes()) if folder.ratings.exists() else None
        ratings = parse_report(rated)
    except ValueError as error:
        ratings, warnings = {}, [f"its ratings cannot be read: {error}"]
    snapshot = Snapshot(
        folder.model,
        run=catalog.run,
        settings=catalog.settings,
        game=catalog.game,
        algorithm=catalog.algorithm,
        versions=sorted(catalog.versions),
        labels=catalog.labels,
        mode=catalog.mode,
        conflicts=catalog.conflicts,
        warnings=warnings,
        **ratings,
    )
    playing = ["--selfplay"] if snapshot.ratings else []
    start = _in_folder(folder.path.parent).command("up", folder.model, *playing)
    stopped = f"it is not running; this is what {folder.path} holds, and {start} goes on with it"
    problems = [stopped, *catalog.conflicts, *warnings]
    report = Report.between(snapshot, snapshot)
    return replace(report, problems=problems)

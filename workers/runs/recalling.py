"""A model's game, source and versions from its folder, where a command names none of its own."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from broker.registry.catalog import Catalog, Version
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, FleetError
from workers.games import BUILT_IN
from workers.models.model import Model
from workers.models.networks import network_of
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec, may_be_a_saved_model
from workers.report.remedies import Start, post_start
from workers.runs.folder import ModelFolder

log = logging.getLogger(__name__)


def with_stored_game(spec: ModelSpec, folder: ModelFolder) -> ModelSpec:
    if spec.source in BUILT_IN:
        return spec
    return replace(spec, game=folder.local.recall("game") or spec.game)


def with_stored_source(spec: ModelSpec, folder: ModelFolder) -> ModelSpec:
    """Only code needs its source again: all other versions are whole in the folder."""
    catalog, record = folder.catalog(), folder.local.read()
    if not catalog or not network_of(catalog.resolve().manifest).needs_source:
        return spec
    if spec.source is None:
        spec = replace(spec, source=folder.local.recall("source"))
    if spec.signature is None and may_be_a_saved_model(spec):
        spec = replace(spec, signature=record.signature)
    return spec


def remember(spec: ModelSpec, folder: ModelFolder, has_trainer: bool) -> None:
    """For a model that is being served. A trainer remembers its game once that is accepted."""
    if spec.source:
        folder.local.remember("source", spec.source)
        folder.local.write(signature=spec.signature)
    if spec.game and not (has_trainer or folder.local.read().replay_rules):
        folder.local.remember("game", spec.game)


def remember_source(spec: ModelSpec, folder: ModelFolder, served: Catalog) -> bool:
    """For a worker. False until the folder holds the run that it serves, as it may never do."""
    try:
        if not ((kept := folder.catalog()) and kept.is_same_run(served)):
            return False
        if network_of(served.line[0].manifest).needs_source:
            remember(replace(spec, game=None), folder, has_trainer=False)
    except (OSError, FleetError) as error:
        log.warning("where %s is, is not kept in %s: %s", spec.source, folder.path, error)
    return True


def note_start(
    registry: Registry, role: str, spec: ModelSpec, version: Version, data_dir: Path | None
) -> None:
    """For a role that works with `version`: leave word of what another would have to be told."""
    start = Start(game=spec.game, data_dir=str(data_dir) if data_dir else None)
    if spec.source and not network_of(version.manifest).is_whole:
        signature = spec.signature if may_be_a_saved_model(spec) else None
        outputs = ",".join(spec.outputs or ()) or None
        start = replace(start, source=spec.source, outputs=outputs, signature=signature)
    post_start(registry.transport, registry.model, role, start)


def load_saved(folder: ModelFolder, version: Version, weights: bytes, threads: int) -> Model:
    """A version from its folder, to run in this process."""
    spec = ModelSpec(folder.model)
    if network_of(version.manifest).needs_source and (reference := folder.local.recall("source")):
        spec = replace(spec, source=reference, signature=folder.local.read().signature)
    source = open_source(spec, RuntimeOptions(device="cpu", threads=threads))
    source.graphs = folder.graphs
    with closing(source):
        if catalog := folder.catalog():
            source.default_version(catalog)  # from which a class learns what it may stand in for
        if not source.can_load(version):
            raise BadRequest(
                f"{folder.path} lacks the code or the graph of version {version.number}; start "
                f"`up` once with --model {folder.model}=SOURCE"
            )
        return source.load(version, weights)

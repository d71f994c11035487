"""`plyfleet episodes`: a summary, the newest games, an export or an import."""

import gzip
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import msgspec

from broker import BadRequest, FleetError, UnknownModel
from broker.queues.episodes import waiting_episodes
from workers.episode_json import to_document
from workers.episodes.importing import import_file
from workers.episodes.run import Run
from workers.episodes.showing import describe
from workers.options.tools import EpisodesOptions
from workers.process.logs import printable
from workers.process.output import open_output
from workers.runs.library import open_library
from workers.training.replay import UNLIMITED, Arrival, ReplayStore

log = logging.getLogger(__name__)


def episodes(options: EpisodesOptions) -> None:
    if sum(given is not None for given in (options.show, options.export, options.source)) > 1:
        raise BadRequest("give only one of --show, --export and --import")
    place = (options.data_dir, options.redis, options.namespace, options.redis_first)
    with open_library(options.model, *place) as library:
        run = Run(library, options)
        if not (options.source or run.catalog or run.folder.replay.exists()):
            raise UnknownModel(f"there is no run of {run.model!r} in Redis or {run.folder.path}")
        try:
            if options.source:
                import_file(run, options.source)
            elif options.export:
                _export(run, options.export)
            elif options.show:
                _show(run, options.show)
            else:
                _summarise(run)
        except BrokenPipeError:
            raise  # `| head` has had enough, and typer ends quietly
        except OSError as error:
            raise FleetError(str(error)) from None


def _summarise(run: Run) -> None:
    with run.replay() as replay:
        totals, held = replay.totals, replay.count
    if _is_elsewhere(run):
        print(f"{run.model}: its stored episodes are in its trainer's --data-dir")
    else:
        print(f"{run.model}: {held:,} episodes of {totals.held:,} positions in {run.folder.replay}")
    if totals.episodes > held:
        print(f"{totals.episodes - held:,} older ones have given way to them")
    if run.info and run.info.episode_backlog:
        print(f"{run.info.episode_backlog:,} are in Redis, waiting for a trainer")


def _show(run: Run, count: int) -> None:
    with _bodies(run, count) as bodies:
        playing, first = None, next(bodies)
        try:
            if game := run.game:
                playing = game, run.encoding(game, run.signature_for(first))
        except BadRequest as error:
            if run.typed_game:
                raise
            log.warning("the episodes are shown without their game: %s", error)
        for body in chain([first], bodies):
            lines = "\n".join(describe(run.decode(body), playing)).splitlines()
            print(*map(printable, lines), "", sep="\n")


def _export(run: Run, path: Path) -> None:
    count, to = 0, None if str(path) == "-" else path
    if to and run.folder.path.resolve() in to.resolve().parents:
        raise BadRequest(f"--export: {to} is among the run's own files; choose another folder")
    with _bodies(run) as bodies, ExitStack() as stack:
        file: IO[Any] | gzip.GzipFile = stack.enter_context(open_output(to, True, "--export"))
        if path.suffix == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        for body in bodies:
            document = to_document(run.decode(body), run.signature_for(body))
            file.write(msgspec.json.encode(document) + b"\n")
            count += 1
    if to:
        print(f"wrote {count:,} episodes of {run.model} to {to}")


def _is_elsewhere(run: Run) -> bool:
    return not run.is_here or (run.has_trainer() and not run.folder.is_claimed())


@contextmanager
def _bodies(run: Run, newest: int | None = None) -> Iterator[Iterator[bytes]]:
    """At least one: the stored episodes and then those that wait in Redis, oldest first.

    Redis is read first, or those that the trainer stores meanwhile would be in neither.
    """
    if run.has_trainer() and _is_elsewhere(run):
        raise BadRequest(f"the trainer of {run.model!r} has its episodes; give its --data-dir")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()), "waiting")
        waiting = stack.enter_context(closing(ReplayStore(scratch, UNLIMITED)))
        waiting.add(_waiting(run))
        replay = stack.enter_context(run.replay())

        def unstored() -> Iterator[bytes]:
            bodies = waiting.bodies(0, waiting.totals.positions)
            return (body for body in bodies if not replay.has_had(run.decode(body).id))

        late = sum(1 for _ in unstored())
        if not late + replay.count:
            raise BadRequest(f"{run.model!r} has no episodes in {run.folder.path} or in Redis")
        wanted = newest or late + replay.count
        stored = replay.bodies(max(0, wanted - late))
        yield chain(stored, islice(unstored(), max(0, late - wanted), None))


def _waiting(run: Run) -> Iterator[Arrival]:
    for body in waiting_episodes(run.transport, run.model) if run.info else ():
        with suppress(BadRequest):  # the trainer will refuse it too
            episode = run.decode(body)
            yield Arrival(episode.id, len(episode.actions), body)

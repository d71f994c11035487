"""`episodes --import`: the whole file is checked and set by, and only then does the run get it."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from broker import BadRequest, Client, FleetError, Overloaded, Unavailable
from workers.episode_json import as_episode
from workers.episodes.arrivals import Arrivals
from workers.episodes.lines import read_lines
from workers.episodes.run import Run
from workers.process.durable import using_disk
from workers.training.replay import UNLIMITED, Arrival, ReplayLimits, ReplayStore, Totals
from workers.training.settings import TrainerSettings

log = logging.getLogger(__name__)


def import_file(run: Run, path: Path) -> None:
    with (
        TemporaryDirectory() as scratch,
        closing(ReplayStore(Path(scratch, "staged"), UNLIMITED)) as staged,
    ):
        try:
            lines, rules = _stage(run, path, staged)
        except BadRequest as error:
            raise BadRequest(f"{path}: {error}; nothing was imported") from None
        new = staged.totals
        if not new.episodes:
            place = "the run had them all"
        elif run.info and (run.has_trainer() or not run.is_here or run.folder.is_claimed()):
            _send(run, staged)
            place = "they are in Redis, on their way to the trainer"
        else:
            _store(run, staged, rules)
            place = f"they are in {run.folder.replay}"
    known = f", and passed over {lines - new.episodes:,} repeated" if lines > new.episodes else ""
    print(f"imported {new.episodes:,} episodes of {new.positions:,} positions{known}; {place}")


def _stage(run: Run, path: Path, staged: ReplayStore) -> tuple[int, str | None]:
    """How many episodes the file has, new or not, and their game's fingerprint."""
    count = 0

    def new() -> Iterator[Arrival]:
        nonlocal count
        for number, document in read_lines(path):
            try:
                arrival = arrivals.read(document)
            except BadRequest as error:
                raise BadRequest(f"line {number}: {error}") from None
            count += 1
            if not replay.has_had(arrival.id):
                yield arrival

    with run.replay() as replay:
        arrivals = Arrivals(run, next(replay.bodies(newest=1), None))
        staged.add(new())
    if not count:
        raise BadRequest("it holds no episodes")
    return count, arrivals.rules


def _limits(run: Run, new: Totals, may_grow: bool) -> ReplayLimits:
    """The run's, if the episodes fit: those that did not would go before any was trained on.

    A limit that the run has not stored may give way, since its next trainer keeps what it finds.
    """
    stored = run.catalog.settings if run.catalog else {}
    limits = TrainerSettings.of_run(run.folder, run.catalog, {}).replay
    for option, field, unit in (
        ("replay_positions", "positions", 1),
        ("replay_mb", "bytes", 2**20),
    ):
        if (needed := getattr(new, field)) <= (limit := getattr(limits, field)):
            continue
        if option in stored or not may_grow:
            raise BadRequest(
                f"the file has {needed:,} new {field}, and the replay keeps {limit:,}; import it "
                f"in parts, or first start the trainer or `up` with PLYFLEET_{option.upper()}="
                f"{-(-needed // unit)}; nothing was imported"
            )
        limits = replace(limits, **{field: getattr(UNLIMITED, field)})
    return limits


def _store(run: Run, staged: ReplayStore, rules: str | None) -> None:
    """In one transaction, with the trainer's lock."""
    folder, limits = run.folder, _limits(run, staged.totals, may_grow=True)
    episodes = ((run.decode(body), body) for body in staged.bodies(0, staged.totals.positions))
    with using_disk(folder.path), folder.claim() as held:
        if not held:
            raise Unavailable(f"a trainer is using {folder.path}; name its Redis with --redis")
        if rules:
            folder.bind(folder.replay, rules)
        if run.typed_game and not run.catalog:
            folder.local.remember("game", run.typed_game)
        with closing(ReplayStore(folder.replay, limits)) as store:
            expected = store.totals.held + staged.totals.positions
            store.add(Arrival(episode.id, len(episode.actions), body) for episode, body in episodes)
            if (gone := expected - store.totals.held) > 0:
                log.info("the replay is full, so its oldest %s positions gave way", f"{gone:,}")


def _send(run: Run, staged: ReplayStore) -> None:
    """As any client would, waiting while the backlog is full."""
    assert run.info
    new, sent = staged.totals, 0
    _limits(run, new, may_grow=False)
    room = run.info.limits.max_episode_backlog - run.info.episode_backlog
    if new.episodes > room and not run.has_trainer():
        raise BadRequest(
            f"no trainer is running, and Redis has room for {max(room, 0):,} of the file's "
            f"{new.episodes:,} episodes; start the trainer, or give its --data-dir; nothing was "
            "imported"
        )
    with Client(run.transport.url, run.transport.namespace) as fleet:
        try:
            for episode in map(run.decode, staged.bodies(0, new.positions)):
                while True:
                    try:
                        fleet.push_episode(run.model, as_episode(episode), id=episode.id)
                        break
                    except Overloaded as error:
                        if not run.has_trainer():
                            raise
                        log.info("%s; waiting for the trainer", error)
                sent += 1
        except (FleetError, KeyboardInterrupt):
            log.warning("%d of %d were sent; import again to add the rest", sent, new.episodes)
            raise

"""`Trainer`: a loop of your own, in any framework, in the place of `plyfleet trainer`."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from broker.connection.addresses import (
    DEFAULT_DATA_DIR,
    recorded_url,
    resolve_namespace,
    resolve_url,
)
from broker.connection.backoff import PASSING, UntilStopped
from broker.connection.transport import Transport
from broker.registry.catalog import OWN_LOOP, Catalog, Version
from broker.registry.directory import Directory
from broker.registry.lease import LeaseLost
from broker.registry.presence import stats_of
from broker.registry.stats import WorkerStats
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, FleetError, UnknownVersion, brief
from broker.wire.tensors import Array
from workers.games import Game, load_game
from workers.models.formats.files import graph_in
from workers.models.publishing import Published, arrays_of, read_published
from workers.process.durable import using_disk
from workers.runs.folder import ModelFolder
from workers.runs.library import is_default
from workers.runs.notes import SERVER_FOLDER
from workers.training.algorithm import Algorithm, usual_window
from workers.training.checkpoint import Checkpoint, Progress
from workers.training.lifecycle import Lifecycle
from workers.training.lineage import Lineage
from workers.training.notes import lost_losses, plain_notes, split_numbers
from workers.training.round import Round, check_count
from workers.training.session import TrainingSession
from workers.training.settings import Sampling, TrainerSettings

log = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS = 0.02
_QUIET_SECONDS = 10.0  # a wait that is longer says what it is for
_SUPERSEDED = "superseded"


class Trainer:
    """Stores a model's episodes, hands them out in rounds, and publishes what is learnt from them.

    Use it in a `with` block, which waits while another trainer has the model.

    url, namespace: by default as for a command: those of the `up` that is running on `data_dir`.
    game, planes: as `--game` (or a `Game`, or its class) and `--planes`; by default the run's.
    search: whether self-play searches. If not, each move is a sample of the bare policy.
    window: batches come from so many of the newest positions, and at least from the round's own;
        so 0 is on-policy. By default it grows with the run, as AlphaZero's does.
    reuse: the samples in a round's batches, for each new position.
    extras: those that batches have, with one step's shape; by default all that come.
    augment: whether batches are turned by the game's symmetries.
    replay_positions, replay_mb, seed: as the options of `plyfleet trainer`, and stored likewise.
    """

    def __init__(
        self,
        model: str,
        *,
        url: str | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        game: str | type[Game[Any]] | Game[Any] | None = None,
        planes: Literal["first", "last"] | None = None,
        namespace: str | None = None,
        search: bool = True,
        window: int | None = None,
        reuse: float = Algorithm.reuse,
        extras: Mapping[str, tuple[int, ...]] | None = None,
        augment: bool = True,
        replay_positions: int | None = None,
        replay_mb: int | None = None,
        seed: int | None = None,
    ) -> None:
        given = {"replay_positions": replay_positions, "replay_mb": replay_mb, "seed": seed}
        self._given: dict[str, Any] = {name: n for name, n in given.items() if n is not None}
        for name, number in {**self._given, "window": window or 0}.items():
            check_count(name, number, least=int(name.startswith("replay")))
        if planes not in (None, "first", "last"):
            raise BadRequest(f"planes: expected 'first' or 'last', got {brief(planes)}")
        self._given |= {"planes": planes} if planes else {}
        if not 0 < reuse < math.inf:
            raise BadRequest(f"reuse: expected a number above 0, got {reuse}")
        size = usual_window if window is None else lambda _, fresh: max(fresh, window)
        self._sampling = Sampling(OWN_LOOP, search, size, reuse, extras, augment)
        place = data_dir or os.environ.get("PLYFLEET_DATA_DIR") or DEFAULT_DATA_DIR
        self._folder = ModelFolder(Path(place).expanduser(), model)
        self._url, self._namespace = url, namespace
        self._game = None if game is None else load_game(game)
        self._typed = game if isinstance(game, str) else None
        self._exit, self._stop = ExitStack(), threading.Event()
        self._lifecycle: Lifecycle | None = None
        self._base: str | None = None  # the digest of the version that the loop goes on from
        self._has_warned = False

    def __enter__(self) -> Self:
        if self._lifecycle:
            raise BadRequest("this Trainer is already in use")
        self._stop, self._base = threading.Event(), None
        folder, game, typed = self._folder, self._game, self._typed
        if game is None and (typed := folder.local.recall("game")):
            game = load_game(typed)

        def open_session(catalog: Catalog | None) -> TrainingSession:
            settings = TrainerSettings.of_run(folder, catalog, self._given)
            lineage = Lineage(registry, folder, game, typed)
            return TrainingSession(lineage, self._sampling, settings, self._stop)

        with ExitStack() as stack:
            registry = Registry(stack.enter_context(self._connect()), folder.model)
            self._lifecycle = stack.enter_context(Lifecycle(registry, folder, self._stop))
            stack.callback(setattr, self, "_lifecycle", None)
            self._lifecycle.take(open_session, "; beside your own loop, `up` needs --no-trainer")
            self._when_leading(self._resume)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @property
    def url(self) -> str:
        """Of the Redis that it uses, with any password: for a `Client` beside it."""
        return self._session.lineage.registry.transport.url

    @property
    def version(self) -> int | None:
        """The number of the version that leads; None while the model is not registered."""
        self._await_worker()
        version = self._when_leading(self._newest)
        return version.number if version else None

    @property
    def superseded(self) -> bool:
        """Whether other weights than the loop's have taken the lead, which `weights` would give."""
        return self._is_superseded(self._when_leading(self._newest))

    def weights(self) -> dict[str, Array]:
        """Those of the version that leads, to go on from. Empty if none were published yet."""

        def fetch() -> dict[str, Array]:
            if not (version := self._newest()):
                return {}
            arrays = arrays_of(version.manifest, self._session.lineage.weights(version))
            self._base, self._has_warned = version.digest, False
            return arrays

        self._await_worker()
        return self._when_leading(fetch)

    def rounds(self, episodes: int = 200) -> Iterator[Round]:
        """Without end: wait for so many new episodes, and give a round with all that have come.

        They stop being new, here and after a restart, once the loop publishes or comes round.
        """
        check_count("episodes", episodes)
        session = self._session
        session.settings = replace(
            session.settings, episodes_per_round=int(episodes), positions_per_round=None
        )
        while True:
            session.end_round()
            round = session.begin_round(self._await_round())
            if lost := round.totals.episodes - round.before.episodes - len(round.episodes):
                log.warning("%d new episodes have left the replay; raise replay_positions", lost)
            yield round
            if (progress := self._progress()) != session.progress:
                session.note(progress)
                self._when_leading(session.save)

    def publish(self, weights: Published, notes: Mapping[str, Any] | None = None) -> int:
        """Make the next version of `{name: array}` or of a model's file, and give its number."""
        session, noted = self._session, plain_notes(notes)
        losses, others = split_numbers(noted)
        lost = ", ".join(map(repr, lost_losses(notes, noted)))
        session.trouble = f"its loop notes that {lost} is not finite" if lost else None
        session.learning_rate = others.get("learning_rate")
        if isinstance(weights, Mapping):
            self._await_worker()
        self._when_leading(self._newest)  # gives Redis back what the checks compare with
        manifest, body = self._when_leading(
            lambda: read_published(weights, session.lineage.registry)
        )
        progress = replace(self._progress(), losses=losses)
        progress = replace(progress, steps=noted.get("steps", progress.steps))
        digest = manifest.digest(body)
        head = Checkpoint(body, digest, (-1, ""), OWN_LOOP, [], progress, manifest, noted)
        before = session.progress
        try:
            while not (version := self._when_leading(lambda: self._try_publishing(head))):
                pass
        except FleetError:  # it is refused, so no later start may try it again
            self._keep(replace(head, progress=before))
            raise
        self._keep(head)
        self._keep_graph(head, weights)
        self._when_leading(lambda: session.chart(others))
        return version.number

    @property
    def _session(self) -> TrainingSession:
        if not (self._lifecycle and self._lifecycle.session):
            raise BadRequest("use a Trainer inside `with Trainer(...) as trainer:`")
        if self._lifecycle.failure:
            raise self._lifecycle.failure
        return self._lifecycle.session

    def _connect(self) -> Transport:
        data_dir, url = self._folder.path.parent, self._url or os.environ.get("PLYFLEET_REDIS")
        is_meant = self._folder.catalog() or not is_default(data_dir)
        if not url and is_meant and (data_dir / SERVER_FOLDER).is_dir():
            # The default Redis is another fleet's, and would get a copy of this run.
            what = f"an `up` with --data-dir {data_dir}; give url= to use another Redis"
            self._wait(lambda: recorded_url(data_dir), what)
        url = resolve_url(url, data_dir)
        return Transport(url, resolve_namespace(self._namespace, url, data_dir))

    def _resume(self) -> None:
        """A publish that a crash cut off is finished, since its episodes count as trained on."""
        session, version = self._session, self._newest()
        head = session.head
        is_left = version and head and head.algorithm == OWN_LOOP and head.digest != version.digest
        if is_left and version and head and head.continues(version) and head.is_intact(version):
            self._try_publishing(head)

    def _newest(self) -> Version | None:
        session = self._session
        if version := session.newest():
            session.take_up(version)
            self._base = self._base or version.digest
        return version

    def _is_superseded(self, leading: Version | None) -> bool:
        """What a worker was started with is only a beginning, which nobody means to keep."""
        catalog = self._session.lineage.catalog
        return bool(leading and catalog and leading.digest != self._base and not catalog.started)

    def _try_publishing(self, head: Checkpoint) -> Version | None:
        session, parent = self._session, self._newest()
        if parent and parent.digest == head.digest:
            version: Version | None = parent
        elif parent and self._is_superseded(parent):
            if not self._has_warned:
                log.warning(
                    "version %d of %s has taken the lead from this loop, whose versions are only "
                    "trials, under the label %r, until it calls trainer.weights()",
                    *(parent.number, self._folder.model, _SUPERSEDED),
                )
            self._has_warned = True
            return session.lineage.publish(head, parent, session.collector.lease, _SUPERSEDED)
        else:
            head = replace(head, parent=(parent.number, parent.digest)) if parent else head
            session.advance(head)
            version = session.publish(head, parent)
        if version:
            self._base = version.digest
            self._newest()  # a model that this has registered now gets its settings
        return version

    def _keep(self, head: Checkpoint) -> None:
        """Only its counts: the weights are a version's by now, or are not wanted."""
        session = self._session
        session.advance(replace(head, weights=b"", parent=(-1, "")))
        self._when_leading(session.save)

    def _keep_graph(self, head: Checkpoint, published: Published) -> None:
        """Only a Keras file's weights pass through Redis, and workers find the rest here."""
        if isinstance(published, Mapping) or not (manifest := head.manifest):
            return
        if graph := graph_in(Path(published), manifest):
            self._when_leading(lambda: self._folder.graphs.keep(manifest, graph))

    def _progress(self) -> Progress:
        """With the round in hand, which counts as a step if it gave no batch."""
        session = self._session
        now, round = session.progress, session.round
        if round is None:
            return now
        steps = max(now.steps, round.before.steps + max(1, round.steps))
        return replace(round.progress, steps=steps, losses=now.losses)

    def _await_round(self) -> Version:
        def due() -> Version | None:
            session = self._session
            if session.joined and not session.round_is_due():
                return None
            version = self._when_leading(self._newest)
            return version if session.round_is_due() else None

        return self._wait(due, f"episodes of {self._folder.model!r}, from self-play or a client")

    def _await_worker(self) -> None:
        """One that is starting has yet to register its class, or the weights to go on from."""
        transport, model = self._session.lineage.registry.transport, self._folder.model

        def is_settled() -> bool:
            if self._newest():
                return True
            workers = stats_of(Directory(transport).members(model), WorkerStats).values()
            if workers:
                return all(worker.state == "failed" for worker in workers)
            is_up = recorded_url(self._folder.path.parent) == transport.url
            return not (is_up and time.monotonic() < deadline)

        deadline = time.monotonic() + _QUIET_SECONDS
        self._wait(lambda: self._when_leading(is_settled), f"a worker to register {model!r}")

    def _when_leading(self, call: Callable[[], T]) -> T:
        """Outlast an outage, a full disk, and a time on standby."""
        backoff = UntilStopped(self._stop)
        while True:
            self._wait(lambda: self._session.collector.leading, "Redis, or another trainer to stop")
            try:
                with using_disk(self._folder.path):
                    return call()
            except (*PASSING, LeaseLost, UnknownVersion) as error:
                backoff.wait(error)

    def _wait(self, look: Callable[[], T | None], what: str) -> T:
        quiet_until: float | None = time.monotonic() + _QUIET_SECONDS
        while not (found := look()):
            if quiet_until and time.monotonic() > quiet_until:
                quiet_until = None
                session = self._lifecycle and self._lifecycle.session
                is_usual = session and session.collector.leading and session.store.totals.episodes
                log.log(logging.INFO if is_usual else logging.WARNING, "waiting for %s", what)
            time.sleep(_POLL_SECONDS)
        return found

"""The arena: it rates a model's versions as they come, and in gated mode moves `current`."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from broker import BadRequest, Client, FleetError, ModelError, UnknownVersion
from broker.connection.backoff import UntilStopped
from broker.connection.transport import Transport
from broker.registry.catalog import Catalog
from broker.registry.directory import Directory
from broker.registry.presence import Heartbeat, stats_of
from broker.registry.stats import ArenaStats, TrainerStats
from broker.registry.store import Registry
from broker.wire.errors import AccessDenied
from workers.arena import schedule
from workers.arena.fleet_matches import FleetMatches, Interrupted, warm_up
from workers.arena.ledger import Entrant, Ledger
from workers.arena.score import Gate, Score
from workers.arena.trend_watch import TrendWatch
from workers.games import Game
from workers.games.fingerprint import fingerprint
from workers.options.roles import ArenaOptions
from workers.players.joining import join_run
from workers.process.cores import available_cores
from workers.process.durable import DiskTrouble, find_disk_trouble, using_disk
from workers.process.monitor import Monitor
from workers.process.pulse import Pulse, beat, find_hang
from workers.report import metrics
from workers.report.ratings import RatedPlayer, parse_ratings, rated_versions
from workers.runs.folder import ModelFolder
from workers.runs.rules import OtherRules

log = logging.getLogger(__name__)

_GATE_ROUND = 20  # games between two looks at a candidate's score
_POLL_SECONDS = 0.5
_SIMULATIONS = 32
_TREND_PART = 0.4  # of the share, at most


@dataclass(frozen=True)
class ArenaSettings:
    """
    gated: the mode to store at the start; None leaves it as it is.
    simulations: by default 0 for a REINFORCE model; else ratings go on as they were, or at 32,
        and the gate plays as self-play does.
    share: of the machine's cores, for all but gate matches.
    """

    gated: bool | None = None
    gate: Gate = field(default_factory=Gate)
    simulations: int | None = None
    share: float = 0.05
    seed: int | None = None


class Arena:
    def __init__(
        self,
        fleet: Client,
        transport: Transport,
        model: str,
        game: Game[Any],
        data_dir: Path,
        settings: ArenaSettings,
        stop: threading.Event,
    ) -> None:
        self._model, self._settings, self._stop = model, settings, stop
        self._transport, self._directory = transport, Directory(transport)
        self._registry = Registry(transport, model)
        folder, self._rules = ModelFolder(data_dir, model), fingerprint(game)
        with using_disk(folder.path):
            if same_rules := folder.local.read().ratings_rules is not None:
                folder.bind(folder.ratings, self._rules)
            self._game, self._ledger = game, Ledger(game, folder.ratings, same_rules)
            folder.bind(folder.ratings, self._rules)
        self._matches = FleetMatches(fleet, model, game, settings.seed, stop)
        self._trend, self._next_trend = TrendWatch(self._matches, self._ledger), 0.0
        cores = settings.share * available_cores()
        self._allowance = schedule.Allowance(cores)
        self._trend_allowance = schedule.Allowance(cores, part=_TREND_PART)
        self._mode_to_store = settings.gated
        self._simulations = self._ledger.simulations or 0
        self._state, self._games = "waiting", 0
        self.newest: RatedPlayer | None = None
        """Of the newest version that has a rating."""

    def stats(self) -> ArenaStats:
        hung, trouble = find_hang(), find_disk_trouble()
        return ArenaStats(state=self._state, games=self._games, hung=hung, trouble=trouble)

    def run(self) -> None:
        backoff = UntilStopped(self._stop)
        heartbeat = Heartbeat(self._transport, self._model, "arena", self.stats)
        with heartbeat, Pulse("the arena"), suppress(Interrupted):
            while not self._stop.is_set():
                try:
                    if not self.step():
                        self._stop.wait(_POLL_SECONDS)
                    backoff.reset()
                except (AccessDenied, BadRequest):
                    raise
                except (ModelError, UnknownVersion) as error:
                    log.warning("%s", error)
                    beat()
                    self._stop.wait(_POLL_SECONDS)
                except FleetError as error:
                    self._state = "waiting"
                    backoff.wait(error)

    def step(self) -> bool:
        """Judge one candidate or rate one version. False if neither is due."""
        catalog = self._registry.catalog()
        if (rules := catalog.settings.get("rules", self._rules)) != self._rules:
            raise OtherRules(self._model, rules, self._game.name, self._rules)
        gating = self._choose_simulations(catalog)
        self._post(catalog)
        if self._awaits_restoring(catalog):
            self._state = "waiting"
            return False
        if self._mode_to_store is not None:
            self._registry.set_gated(self._mode_to_store)
            self._mode_to_store = None
        self._watch_trend()
        catalog = self._registry.catalog()  # that may have taken a while
        if pair := self._gate_pair(catalog, self._entrants(catalog, gating)):
            with self._matches.pinning(*pair):
                self._judge(*pair)
                self._rate(Entrant.of(catalog.resolve(pair[0].version), self._simulations))
            return True
        kept = self._entrants(catalog, self._simulations)
        subject = schedule.next_subject(self._ledger, kept, self._settings.gate.games)
        if subject is None or not self._allowance.permits(not self._ledger.games(subject.key)):
            self._state = "resting" if subject else "waiting"
            return False
        with self._matches.pinning(subject):
            self._rate(subject)
        return True

    def _choose_simulations(self, catalog: Catalog) -> int:
        """Set those for ratings, and return the gate's."""
        if (given := self._settings.simulations) is not None:
            rating = gating = given
        elif self._directory.info(self._model).search is False:
            rating = gating = 0
        else:
            rating = self._ledger.simulations or _SIMULATIONS
            gating = catalog.settings.get("simulations", rating)
        was, self._simulations = self._simulations, rating
        if count := self._ledger.apart(rating).get(str(was)):
            log.warning(
                "ratings are now at %d simulations; those of %d versions at %d are kept apart",
                *(rating, count, was),
            )
        return gating

    def _entrants(self, catalog: Catalog, simulations: int) -> list[Entrant]:
        everyone = (Entrant.of(catalog.versions[n], simulations) for n in sorted(catalog.versions))
        return list(filter(self._matches.can_play, everyone))

    def _watch_trend(self) -> None:
        """It has the first call on the share, and ratings rest until its matches are paid for."""
        if time.monotonic() < self._next_trend or not self._trend_allowance.permits(urgent=True):
            return
        self._next_trend = time.monotonic() + _POLL_SECONDS
        trainers = stats_of(self._directory.members(self._model), TrainerStats).values()
        began = next((t.began for t in trainers if t.state != "standby"), None)
        if began is None:
            return
        try:
            with self._matches.charging(self._trend_allowance, self._allowance):
                has_news = self._trend.step(self._registry.catalog(), began)
            if has_news:
                self._save()
        except (ModelError, UnknownVersion, DiskTrouble) as error:  # the match in hand goes on
            log.warning("%s", error)

    def _awaits_restoring(self, catalog: Catalog) -> bool:
        """Whether Redis holds only a fresh seed, which would outrank the lost history if edited."""
        return catalog.revision == 0 and any(e.version for e in self._ledger.versions())

    def _gate_pair(self, catalog: Catalog, kept: list[Entrant]) -> tuple[Entrant, Entrant] | None:
        """The head and `current`, if the gate has yet to decide between them."""
        playable = {entrant.version: entrant for entrant in kept}
        current = playable.get(catalog.labels["current"])
        head = next((playable[v.number] for v in catalog.line if v.number in playable), None)
        if catalog.mode != "gated" or not (current and head) or head.key == current.key:
            return None
        digests = [head.digest, current.digest]
        judged = any(verdict["digests"] == digests for verdict in self._ledger.verdicts)
        return None if judged else (head, current)

    def _judge(self, candidate: Entrant, current: Entrant) -> None:
        self._state, gate, number = "gating", self._settings.gate, candidate.version or 0
        with self._matches.charging():  # it is free
            match = self._matches.match(candidate, current)
            while (passed := gate.verdict(match.score.total, self._game.graded)) is None:
                games = min(_GATE_ROUND, gate.games - match.games)
                self._matches.play(match, games, self._watch_trend)
            self._record(candidate, current, match.score)
            if passed:
                self._registry.promote_gated(number)
        self._ledger.note_verdict(candidate, current, match.score.total, passed)
        self._save()
        outcome = "passes" if passed else "fails"
        log.info(
            "version %d %s the gate: %s against %s",
            number,
            outcome,
            match.score.total,
            current.name,
        )

    def _rate(self, subject: Entrant) -> None:
        """Two matches in a row, while the workers have the subject loaded."""
        self._state = "rating"
        with self._matches.charging(self._allowance):
            for _ in range(2):
                anchors = schedule.next_anchor(self._ledger, subject)
                if anchors and self._matches.can_play(anchors[0]):
                    self._fix(*anchors)
                kept = self._entrants(self._registry.catalog(), self._simulations)
                opponent = schedule.next_opponent(self._ledger, subject, kept)
                with self._matches.pinning(opponent):
                    self._play(subject, opponent, schedule.MATCH_GAMES)
        log.info(
            "version %s: Elo %.0f (%.0f to %.0f)", subject.name, *self._ledger.ratings[subject.key]
        )

    def _play(self, player: Entrant, opponent: Entrant, games: int) -> None:
        match = self._matches.match(player, opponent)
        self._matches.play(match, games, self._watch_trend)
        self._record(player, opponent, match.score)
        self._save()

    def _fix(self, anchor: Entrant, below: Entrant, games: int) -> None:
        """Every run of a game plays these same games, and so has the same scale."""
        match = self._matches.match(anchor, below, schedule.ANCHOR_SEED)
        self._matches.play(match, games, self._watch_trend)
        self._ledger.fix(anchor, below, match.score)
        self._games += games
        self._save()

    def _record(self, player: Entrant, opponent: Entrant, score: Score) -> None:
        versions = self._registry.catalog().versions.values()
        for entrant in (player, opponent):
            if any(v.number == entrant.version and v.digest != entrant.digest for v in versions):
                raise UnknownVersion(f"version {entrant.name} was replaced during its match")
        if player.simulations == self._simulations:  # which a gate's may not be
            self._ledger.record(player, opponent, score)
        self._games += score.total.games

    def _save(self) -> None:
        catalog = self._registry.catalog()
        self._ledger.thin(_digests(catalog))
        self._ledger.save(self._report(catalog))
        self._post(catalog)

    def _post(self, catalog: Catalog) -> None:
        """Whenever Redis has another report than this, as after a wipe."""
        report = self._report(catalog)
        self.newest = next(reversed(rated_versions(parse_ratings(report))), None)
        if self._directory.report(self._model, "ratings") != report:
            self._directory.post(self._model, "ratings", report)

    def _report(self, catalog: Catalog) -> dict[str, Any]:
        return self._ledger.report(self._simulations, _digests(catalog))


def _digests(catalog: Catalog) -> set[str]:
    return {version.digest for version in catalog.versions.values()}


def run(options: ArenaOptions, monitor: Monitor) -> None:
    model, place = options.model, (options.redis, options.namespace)
    gate = Gate(options.threshold, options.games)
    settings = ArenaSettings(options.gate, gate, options.simulations, options.share, options.seed)
    with Client(*place) as fleet, Transport(*place) as transport:
        if not (joined := join_run(transport, options, monitor, warm_up)):
            return
        arena = Arena(fleet, transport, model, joined[1], options.data_dir, settings, monitor.stop)
        monitor.exports.append(
            lambda scrape: metrics.arena(scrape, model, arena.stats(), arena.newest)
        )
        arena.run()

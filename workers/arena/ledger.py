"""All results of one model's arena, the ratings that follow from them, and their file."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from broker import BadRequest, Unavailable
from broker.registry.catalog import Version, check_format
from workers.arena.elo import Pairing, Rating, fit, lead_of
from workers.arena.evidence import Evidence
from workers.arena.score import Results, Score
from workers.arena.seatings import seating_names
from workers.games import Game
from workers.process.durable import using_disk, write_atomically
from workers.report.ratings import SideResults
from workers.report.trend import Trend

FORMAT = 1
MAX_VERSIONS = 120
_MAX_VERDICTS = 20


@dataclass
class Entrant:
    """An anchor, whose key is its name, or one set of weights at one strength of search."""

    key: str
    version: int | None = None
    digest: str | None = None
    created: float = 0.0
    simulations: int | None = None
    score: Score = field(default_factory=Score)

    @classmethod
    def of(cls, version: Version, simulations: int) -> "Entrant":
        key = f"{version.digest[:16]}/{simulations}"
        return cls(key, version.number, version.digest, version.created, simulations)

    @property
    def name(self) -> str:
        return self.key if self.version is None else str(self.version)


class _StoredEntrant(msgspec.Struct):
    key: str
    version: int | None
    digest: str | None
    created: float
    simulations: int | None
    score: dict[str, SideResults]


class _Verdict(SideResults):
    candidate: int | None
    current: int | None
    digests: list[str | None]
    passed: bool


class _Heading(msgspec.Struct):
    """What is read first, since it says whether the rest can be."""

    format: int
    game: str | None = None


class _Reported(msgspec.Struct):
    """What is taken up again from the report."""

    simulations: int | None = None
    trend: Trend | None = None


class _Stored(msgspec.Struct):
    """What the file holds beside the report. pairings: two keys, the first's points, games."""

    entrants: list[_StoredEntrant]
    pairings: list[tuple[str, str, float, int]]
    verdicts: list[_Verdict]
    anchors: dict[str, float] = {}
    evidence: tuple[Evidence, Evidence] = Evidence(), Evidence()


class Ledger:
    """
    anchors: their fixed ratings. An older file's have none until they have played for one.
    simulations: as last reported. evidence: for a gain and for a loss, in `trend`.
    """

    def __init__(self, game: Game[Any], path: Path, same_rules: bool = False) -> None:
        """Continue from the file at `path`, if there is one: of `same_rules`, or the same name."""
        self._game, self._path, self._same_rules = game, path, same_rules
        self.entrants = {"random": Entrant("random")}
        self.anchors = {"random": 0.0}
        self.simulations: int | None = None
        self.trend: Trend | None = None
        self.evidence = Evidence(), Evidence()
        self.verdicts: list[_Verdict] = []
        self._pairings: dict[tuple[str, str], Pairing] = {}
        try:
            if path.exists():
                self._restore(path.read_bytes())
            self.ratings = self._fit()
        except (msgspec.DecodeError, ValueError, KeyError) as error:
            raise Unavailable(
                f"{path} is damaged ({error!r}); move it away to rate afresh"
            ) from None

    def games(self, key: str) -> int:
        return self.entrants[key].score.total.games if key in self.entrants else 0

    def games_between(self, key: str, other: str) -> int:
        return self._pairings.get((min(key, other), max(key, other)), Pairing()).games

    def versions(self) -> list[Entrant]:
        """The entrants that are not anchors, oldest first."""
        versions = [entrant for entrant in self.entrants.values() if entrant.version is not None]
        return sorted(versions, key=lambda entrant: (entrant.created, entrant.version))

    def record(self, player: Entrant, opponent: Entrant, score: Score) -> None:
        for entrant, own in ((player, score), (opponent, score.for_opponent())):
            known = self.entrants.setdefault(entrant.key, entrant)
            known.score += own
            if entrant.created > known.created:  # the same weights, published again
                known.version, known.created = entrant.version, entrant.created
        self._add(player.key, opponent.key, Pairing(score.total.points, score.total.games))
        self.ratings = self._fit()

    def fix(self, anchor: Entrant, below: Entrant, score: Score) -> None:
        """Rate an anchor for good, by this one match, so that no run's versions move the scale."""
        lead = lead_of(Pairing(score.total.points, score.total.games))
        self.anchors[anchor.key] = self.anchors[below.key] + lead
        self.record(anchor, below, score)

    def apart(self, simulations: int) -> dict[str, int]:
        """How many versions were rated at each other number of simulations."""
        others = (e.simulations for e in self.versions() if e.simulations != simulations)
        return dict(Counter(map(str, others)))

    def note_verdict(
        self, candidate: Entrant, current: Entrant, results: Results, passed: bool
    ) -> None:
        verdict: _Verdict = {
            "candidate": candidate.version,
            "current": current.version,
            "digests": [candidate.digest, current.digest],
            "passed": passed,
            **results.counts(),
        }
        self.verdicts = [*self.verdicts, verdict][-_MAX_VERDICTS:]

    def thin(self, kept: Collection[str]) -> None:
        """Stay within MAX_VERSIONS by dropping versions, evenly, whose digests are not `kept`."""
        while len(versions := self.versions()) > MAX_VERSIONS:
            gaps = {
                middle.key: abs((after.version or 0) - (before.version or 0))
                for before, middle, after in zip(versions, versions[1:], versions[2:], strict=False)
                if middle.digest not in kept
            }
            if not gaps:
                return
            self._drop(min(gaps, key=gaps.__getitem__))

    def report(self, simulations: int, kept: Collection[str]) -> dict[str, Any]:
        """What `status` shows: the anchors, then the versions that played at `simulations`."""
        versions = [entrant for entrant in self.versions() if entrant.simulations == simulations]
        # A version is of a lost history if its number, or a lower one, was given out again later.
        shown = [
            entrant
            for place, entrant in enumerate(versions, 1)
            if entrant.digest in kept
            or all((later.version or 0) > (entrant.version or 0) for later in versions[place:])
        ]
        anchors = [entrant for entrant in self.entrants.values() if entrant.version is None]
        return {
            "format": FORMAT,
            "game": self._game.name,
            "sides": list(self._game.sides),
            "simulations": simulations,
            "ratings": [self._row(entrant) for entrant in anchors + shown],
            "apart": self.apart(simulations),
            "trend": msgspec.to_builtins(self.trend),
            "verdicts": self.verdicts,
        }

    def save(self, report: dict[str, Any]) -> None:
        """Write the report and all the results behind it, whole or not at all."""
        sides = self._game.sides
        names = seating_names(Game.sides if len(sides) == 2 else sides)
        entrants = [
            _StoredEntrant(
                e.key, e.version, e.digest, e.created, e.simulations, e.score.by_side(names)
            )
            for e in self.entrants.values()
        ]
        pairings = [(*pair, *pairing) for pair, pairing in self._pairings.items()]
        stored = _Stored(entrants, pairings, self.verdicts, self.anchors, self.evidence)
        with using_disk(self._path.parent):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, msgspec.json.encode(report | msgspec.to_builtins(stored)))

    def _restore(self, text: bytes) -> None:
        heading = msgspec.json.decode(text, type=_Heading)
        check_format(heading.format, str(self._path), FORMAT)
        if heading.game and heading.game != self._game.name and not self._same_rules:
            raise BadRequest(
                f"{self._path} rates players of {heading.game}, not of {self._game.name}; "
                "use another --data-dir"
            )
        stored = msgspec.json.decode(text, type=_Stored)
        for e in stored.entrants:
            score = Score(tuple(Results(**counts) for counts in e.score.values()))
            self.entrants[e.key] = Entrant(
                e.key, e.version, e.digest, e.created, e.simulations, score
            )
        for key, other, points, games in stored.pairings:
            self._add(key, other, Pairing(points, games))
        self.verdicts, self.evidence = stored.verdicts, stored.evidence
        self.anchors |= stored.anchors
        reported = msgspec.json.decode(text, type=_Reported)
        self.simulations, self.trend = reported.simulations, reported.trend

    def _fit(self) -> dict[str, Rating]:
        return fit(list(self.entrants), self._pairings, self.anchors)

    def _add(self, key: str, other: str, more: Pairing) -> None:
        if key > other:
            self._add(other, key, Pairing(more.games - more.points, more.games))
        elif key < other:
            points, games = self._pairings.get((key, other), Pairing())
            self._pairings[key, other] = Pairing(points + more.points, games + more.games)

    def _drop(self, key: str) -> None:
        """Its games link others to the anchors, so the nearest in strength inherits them."""
        del self.entrants[key]
        elo = self.ratings[key].elo
        heir = min(self.versions(), key=lambda entrant: abs(self.ratings[entrant.key].elo - elo))
        for pair in [pair for pair in self._pairings if key in pair]:
            first, second = (heir.key if member == key else member for member in pair)
            self._add(first, second, self._pairings.pop(pair))
        self.ratings = self._fit()

    def _row(self, entrant: Entrant) -> dict[str, Any]:
        rating = self.ratings[entrant.key]
        return {
            "player": entrant.name,
            "version": entrant.version,
            "digest": entrant.digest,
            **{name: round(value, 1) for name, value in rating._asdict().items()},
            "games": entrant.score.total.games,
            "by_side": entrant.score.by_side(seating_names(self._game.sides)),
        }

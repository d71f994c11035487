"""The matches that tell whether a run is learning.

Each player samples its moves from its bare policy. A search hides what a network knows of a small
game, and costs thirty times as much; and an untrained network's favourite moves may be good by
luck, where its samples are all but random.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace

from broker.registry.catalog import Catalog, Version
from workers.arena.evidence import Evidence
from workers.arena.fleet_matches import FleetMatches
from workers.arena.ledger import Entrant, Ledger
from workers.arena.match import Match
from workers.report.trend import Duel, Trend

log = logging.getLogger(__name__)

_GAMES = 64
_SHORTEST_PAUSE, _LONGEST_PAUSE = 10.0, 120.0
_PAUSE_SHARE = 0.1  # of the time since the first match
_MATCHES_OF_A_VERSION = 3


class TrendWatch:
    def __init__(
        self, matches: FleetMatches, ledger: Ledger, clock: Callable[[], float] = time.time
    ) -> None:
        self._matches, self._ledger, self._clock = matches, ledger, clock
        self._repeats, self._played = 0, -math.inf

    def step(self, catalog: Catalog, began: int) -> bool:
        """Play the head against the reference, if that is due, and say whether there is news.

        began: as the trainer says.
        """
        ledger, now = self._ledger, self._clock()
        if not (trend := ledger.trend) or trend.began != began:  # earlier gains are not its own
            so_far = trend.overall if trend else None
            ledger.trend = trend = Trend(began, began, now, now, overall=so_far)
            ledger.evidence = Evidence(), Evidence()
        head, *others = catalog.line
        older = [v for v in reversed(others) if v.number < head.number and self._can_play(v)]
        # A reference that is pruned gives way to the next.
        reference = next((v for v in older if v.number >= trend.reference), None)
        if not (reference and self._can_play(head) and self._is_due(trend, head, now)):
            # A verdict must age even while no new version comes, or none can be played.
            if is_stale := bool(trend.latest) and now - trend.checked > _LONGEST_PAUSE:
                ledger.trend = replace(trend, checked=now)
            return is_stale
        match = self._play(head, reference)
        duel, (won, lost) = _duel(head, reference, match), match.decided_openings()
        self._repeats = self._repeats + 1 if _was_last(head, trend) else 1
        self._played, started = self._clock(), trend.started if trend.latest else now
        trend = replace(trend, started=started, checked=self._played, latest=duel)
        gain, loss = ledger.evidence[0].after(won, lost), ledger.evidence[1].after(lost, won)
        if gain.is_clear or loss.is_clear:
            first, rose = older[0], gain.is_clear
            overall = duel if first is reference else _duel(head, first, self._play(head, first))
            trend = replace(trend, reference=head.number, change=duel, changed=trend.checked)
            trend, gain, loss = replace(trend, rose=rose, overall=overall), Evidence(), Evidence()
        log.info("%s", duel)
        ledger.trend, ledger.evidence = trend, (gain, loss)
        return True

    def _is_due(self, trend: Trend, head: Version, now: float) -> bool:
        if _was_last(head, trend) and self._repeats >= _MATCHES_OF_A_VERSION:
            return False
        pause = min(max(_SHORTEST_PAUSE, _PAUSE_SHARE * (now - trend.started)), _LONGEST_PAUSE)
        return not (trend.latest and 0 <= now - self._played < pause)

    def _can_play(self, version: Version) -> bool:
        return self._matches.can_play(Entrant.of(version, 0))

    def _play(self, version: Version, other: Version) -> Match:
        pair = Entrant.of(version, 0), Entrant.of(other, 0)
        with self._matches.pinning(*pair):
            match = self._matches.sampled_match(*pair)
            self._matches.play(match, _GAMES)
        return match


def _was_last(version: Version, trend: Trend) -> bool:
    return bool(trend.latest and trend.latest.version == version.number)


def _duel(version: Version, other: Version, match: Match) -> Duel:
    total = match.score.total
    return Duel(version.number, other.number, round(total.share, 3), **total.counts())

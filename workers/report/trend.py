"""Whether a run is getting stronger: what the arena has found, and that in words."""

from dataclasses import dataclass

_PATIENCE = 300.0  # seconds without a clear change, at the least, before that is the news


@dataclass(frozen=True)
class Duel:
    """A match of one version's policy against an older one's. score: its share of the points."""

    version: int
    against: int
    score: float
    wins: int
    draws: int
    losses: int

    @property
    def result(self) -> str:
        counts = f"+{self.wins} ={self.draws} -{self.losses}"
        return f"{self.score:.0%} against version {self.against} ({counts})"

    def __str__(self) -> str:
        return f"without search, version {self.version} scores {self.result}"


@dataclass(frozen=True)
class Trend:
    """Since the trainer `began` from a version. The times are the arena's, in seconds since 1970.

    reference: the version to beat, which is the last that was clearly better or worse.
    started: when the first match was played. checked: when the arena last looked for one to play.
    latest: the last match. change: the match that last settled a difference; rose: which way.
    overall: a match of the last such version against the run's first.
    """

    began: int
    reference: int
    started: float
    checked: float
    latest: Duel | None = None
    change: Duel | None = None
    changed: float = 0.0
    rose: bool = False
    overall: Duel | None = None

    def verdict(self) -> str:
        """Gains slow down, so a change is news for as long as the run had gone on before it."""
        if not self.latest:
            return f"too early to tell: no version after {self.began} has played yet"
        if not (change := self.change):
            is_early = self.checked - self.started < _PATIENCE
            return f"{'too early to tell' if is_early else 'no clear gain'}: {self.latest}"
        if (age := self.checked - self.changed) > max(_PATIENCE, self.changed - self.started):
            return f"levelled off: no clear change since version {change.version}{self.so_far}"
        overall = self.overall
        is_more = overall and overall.version == change.version and overall != change
        more = f", and {overall.result}" if overall and is_more else ""
        since = f"; no clear change in the {age / 60:,.0f} min since" if age > _PATIENCE else ""
        return f"{'yes' if self.rose else 'falling back'}: {change}{more}{since}"

    @property
    def so_far(self) -> str:
        """An ending for a verdict that does not say what was learnt."""
        return f"; {self.overall}" if self.overall else ""

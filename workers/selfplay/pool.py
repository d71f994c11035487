"""An actor's games in progress, and the searches that move them."""

import logging
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from broker import BadRequest, FleetError, ModelError, UnknownVersion
from broker.client.pipeline import Pipeline
from workers.games import Game
from workers.options.roles import ActorOptions
from workers.players.remote import RemoteEvaluation
from workers.search.search import Search, SearchSettings
from workers.selfplay.cache import CacheLookup, EvaluationCache
from workers.selfplay.stats import ActorStats
from workers.selfplay.trajectory import Trajectory

log = logging.getLogger(__name__)

_LONGEST_OPENING = 8
_LEAVES = 64  # the last few roots of a search take several each, rather than many tiny requests


@dataclass(frozen=True, kw_only=True)
class ActorSettings(ActorOptions):
    """The games are split among `in_flight` searches, each with a request unanswered.

    A quick move gets a quarter of the simulations, and is left out of the episode.
    """

    def __post_init__(self) -> None:
        if min(self.simulations, self.games_at_once, self.in_flight) < 1:
            raise BadRequest("simulations, games_at_once and in_flight must each be 1 or more")
        if not (0 <= self.past_share <= 1 and 0 <= self.quick_share < 1):
            raise BadRequest("past_share must be from 0 to 1, and quick_share from 0 to below 1")


class _MoveSearch:
    """One search, for a move at each of some games."""

    def __init__(
        self,
        game: Game[Any],
        games: list[Trajectory],
        cache: EvaluationCache,
        settings: SearchSettings,
        rng: np.random.Generator,
    ) -> None:
        self.games, self.cache, self.past = games, cache, games[0].past_to_move
        self.settings = settings
        states, moves_left = [t.state for t in games], [t.moves_left for t in games]
        self.search = Search(game, states, cache, settings, rng, moves_left)

    @property
    def is_answered(self) -> bool:
        return cast(RemoteEvaluation | CacheLookup, self.search.awaited).future.done()


class GamePool:
    """A failed request costs one search: its games keep their positions and are searched again."""

    def __init__(self, game: Game[Any], plan: ActorSettings, totals: ActorStats) -> None:
        self._game, self._plan, self._totals = game, plan, totals
        self._rng = np.random.default_rng(plan.seed)
        self._settings = SearchSettings(plan.simulations, leaves=_LEAVES, thorough=True)
        self._searches: list[_MoveSearch] = []
        self._idle: dict[bool, list[Trajectory]] = {False: [], True: []}  # by `past_to_move`
        self._begun = 0
        self._unusable: int | str | None = None

    @property
    def searching(self) -> bool:
        """False when moves are samples of the bare policy."""
        return self._settings.simulations > 0

    @searching.setter
    def searching(self, searching: bool) -> None:
        if searching != self.searching:
            self._settings = replace(self._settings, simulations=self._plan.simulations * searching)
            for running in list(self._searches):
                self._close(running)
            for game in (*self._idle[False], *self._idle[True]):
                game.forget_steps()  # an episode is of one kind throughout

    @property
    def busy(self) -> bool:
        return bool(self._searches)

    def start_searches(self, current: EvaluationCache, past: EvaluationCache | None) -> None:
        """Begin new games, and searches up to `in_flight`. The past version has one of its own."""
        if past and past.network.version == self._unusable:
            past = None
        self._begin_games(against_past=past is not None)
        self._fill_searches(False, current, self._plan.in_flight)
        self._fill_searches(True, past or current, 1)

    def advance(self, pipeline: Pipeline) -> list[Trajectory] | None:
        """Act on the first answer to come. Returns the games that it ended; None if none came."""
        if (running := self._answered()) is None:
            pipeline.wait()
            if (running := self._answered()) is None:
                return None
        try:
            unfinished = running.search.advance()
        except FleetError as error:
            self._close(running)
            version = running.cache.network.version
            if version is None or not isinstance(error, UnknownVersion | ModelError):
                raise
            log.info("playing on without version %s: %s", version, error)
            self._unusable = version
            return []
        return [] if unfinished else self._make_moves(running)

    def _answered(self) -> _MoveSearch | None:
        return next((running for running in self._searches if running.is_answered), None)

    def _begin_games(self, against_past: bool) -> None:
        plan, rng, sides = self._plan, self._rng, len(self._game.sides)
        wanted = min(self._totals.games + plan.games_at_once, plan.games or 2**63)
        longest = plan.opening_moves
        if longest is None:
            longest = min(_LONGEST_OPENING, 2 * self._game.max_moves // 3)
        while self._begun < wanted:
            past = against_past and sides > 1 and rng.random() < plan.past_share
            game = Trajectory(self._game, rng, int(rng.integers(sides)) if past else None)
            self._begun += 1
            if (final := game.payoffs) is not None:  # the dice have decided it before any move
                self._totals.count_game(final)
                continue
            # Left alone, a strong policy repeats a few lines and forgets how to answer bad moves.
            if longest and rng.random() < 0.5:
                game.open_at_random(int(rng.integers(longest)) + 1)
            self._rest(game)

    def _fill_searches(self, past: bool, cache: EvaluationCache, searches: int) -> None:
        idle, size = self._idle[past], -(-self._plan.games_at_once // self._plan.in_flight)
        while idle and sum(running.past == past for running in self._searches) < searches:
            self._searches.append(
                _MoveSearch(self._game, idle[:size], cache, self._effort(), self._rng)
            )
            del idle[:size]

    def _effort(self) -> SearchSettings:
        """Quick moves buy more games for the same work, and the value head learns from games."""
        if self._rng.random() < self._plan.quick_share:
            return replace(self._settings, simulations=-(-self._settings.simulations // 4))
        return self._settings

    def _make_moves(self, running: _MoveSearch) -> list[Trajectory]:
        self._searches.remove(running)
        record = not running.past and running.settings == self._settings
        self._totals.positions += len(running.games) * record
        self._totals.simulations += running.search.simulations
        finished = []
        for game, choice in zip(running.games, running.search.choices(), strict=True):
            game.play(choice, record)
            if (final := game.payoffs) is None:
                self._rest(game)
            else:
                self._totals.count_game(final)
                finished.append(game)
        return finished

    def _close(self, running: _MoveSearch) -> None:
        self._searches.remove(running)
        self._idle[running.past] += running.games

    def _rest(self, game: Trajectory) -> None:
        self._idle[game.past_to_move].append(game)

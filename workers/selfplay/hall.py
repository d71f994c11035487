"""An actor's games in progress, and the searches that move them."""

import logging
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from broker import BadRequest, FleetError, ModelError, UnknownVersion
from workers.games import Game
from workers.players.remote import Reply
from workers.search.evaluation import Leaves
from workers.search.search import Search, Settings
from workers.selfplay.memo import Memo, Recall
from workers.selfplay.table import Table
from workers.selfplay.tally import Tally

log = logging.getLogger(__name__)

_LONGEST_OPENING = 8
_LEAVES = 64  # the last few roots of a search take several each, rather than many tiny requests


@dataclass(frozen=True)
class Plan:
    """What an actor plays.

    in_flight: the games are split among this many searches, each with a request unanswered.
    quick_share: of the moves, given a quarter of the simulations and left out of the episode.
    past_share: of the games, played against a past version.
    opening_moves: half of the games begin with up to this many random moves.
    games: how many to play in all; None for no end.
    algorithm: the one to play for, in place of the one that the model's trainer has announced.
    """

    simulations: int = 32
    games_at_once: int = 128
    in_flight: int = 2
    quick_share: float = 0.5
    past_share: float = 0.1
    opening_moves: int | None = None
    games: int | None = None
    algorithm: str | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if min(self.simulations, self.games_at_once, self.in_flight) < 1:
            raise BadRequest("simulations, games_at_once and in_flight must each be 1 or more")
        if not (0 <= self.past_share <= 1 and 0 <= self.quick_share < 1):
            raise BadRequest("past_share must be from 0 to 1, and quick_share from 0 to below 1")


class _Lane:
    """One search, for a move at each of some tables."""

    def __init__(
        self,
        game: Game[Any],
        tables: list[Table],
        memo: Memo,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.tables, self.memo, self.past = tables, memo, tables[0].past_to_move
        self.settings = settings
        states, moves_left = [t.state for t in tables], [t.moves_left for t in tables]
        self.search = Search(game, states, self._ask, settings, rng, moves_left)

    def _ask(self, leaves: Leaves) -> Reply | Recall:
        self.reply = self.memo(leaves)
        return self.reply


class Hall:
    """A failed request costs one search: its tables keep their positions and are searched again."""

    def __init__(self, game: Game[Any], plan: Plan, tally: Tally) -> None:
        self._game, self._plan, self._tally = game, plan, tally
        self._rng = np.random.default_rng(plan.seed)
        self._settings = Settings(plan.simulations, leaves=_LEAVES)
        self._lanes: list[_Lane] = []
        self._idle: dict[bool, list[Table]] = {False: [], True: []}  # by `past_to_move`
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
            for lane in list(self._lanes):
                self._close(lane)
            for table in (*self._idle[False], *self._idle[True]):
                table.forget_steps()  # an episode is of one kind throughout

    @property
    def busy(self) -> bool:
        return bool(self._lanes)

    def start_searches(self, current: Memo, past: Memo | None) -> None:
        """Begin new games, and a search in each free lane. The past version has its own lane."""
        if past and past.network.version == self._unusable:
            past = None
        self._begin_games(against_past=past is not None)
        self._fill_lanes(False, current, self._plan.in_flight)
        self._fill_lanes(True, past or current, 1)

    def advance(self, timeout: float) -> list[Table] | None:
        """Act on the first answer to come. Returns the games that it ended; None if none came."""
        wait([lane.reply.future for lane in self._lanes], timeout, FIRST_COMPLETED)
        lane = next((lane for lane in self._lanes if lane.reply.future.done()), None)
        if lane is None:
            return None
        try:
            unfinished = lane.search.advance()
        except FleetError as error:
            self._close(lane)
            version = lane.memo.network.version
            if version is None or not isinstance(error, UnknownVersion | ModelError):
                raise
            log.info("playing on without version %s: %s", version, error)
            self._unusable = version
            return []
        return [] if unfinished else self._make_moves(lane)

    def _begin_games(self, against_past: bool) -> None:
        plan, rng = self._plan, self._rng
        wanted = min(self._tally.games + plan.games_at_once, plan.games or 2**63)
        longest = plan.opening_moves
        if longest is None:
            longest = min(_LONGEST_OPENING, 2 * self._game.max_moves // 3)
        while self._begun < wanted:
            past = against_past and rng.random() < plan.past_share
            table = Table(self._game, past_side=int(rng.integers(2)) if past else None)
            # Left alone, a strong policy repeats a few lines and forgets how to answer bad moves.
            if longest and rng.random() < 0.5:
                table.open_at_random(int(rng.integers(longest)) + 1, rng)
            self._seat(table)
            self._begun += 1

    def _fill_lanes(self, past: bool, memo: Memo, lanes: int) -> None:
        idle, size = self._idle[past], -(-self._plan.games_at_once // self._plan.in_flight)
        while idle and sum(lane.past == past for lane in self._lanes) < lanes:
            self._lanes.append(_Lane(self._game, idle[:size], memo, self._effort(), self._rng))
            del idle[:size]

    def _effort(self) -> Settings:
        """Quick moves buy more games for the same work, and the value head learns from games."""
        if self._rng.random() < self._plan.quick_share:
            return replace(self._settings, simulations=-(-self._settings.simulations // 4))
        return self._settings

    def _make_moves(self, lane: _Lane) -> list[Table]:
        self._lanes.remove(lane)
        record = not lane.past and lane.settings == self._settings
        self._tally.positions += len(lane.tables) * record
        self._tally.simulations += lane.search.simulations
        finished = []
        for table, choice in zip(lane.tables, lane.search.choices(), strict=True):
            table.play(choice, record)
            if (outcome := table.outcome) is None:
                self._seat(table)
            else:
                self._tally.count_game(outcome)
                finished.append(table)
        return finished

    def _close(self, lane: _Lane) -> None:
        self._lanes.remove(lane)
        self._idle[lane.past] += lane.tables

    def _seat(self, table: Table) -> None:
        self._idle[table.past_to_move].append(table)

"""The adapter. Its states and actions are OpenSpiel's own, and it changes no state."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pyspiel
from numpy.typing import NDArray

from broker import BadRequest
from workers.games.game import Game, Outcome
from workers.games.notation import quote
from workers.games.openspiel.symmetries import find_symmetries
from workers.games.openspiel.view import View, inner_name
from workers.games.states import PlainStateArray, StateArray
from workers.games.symmetry import Symmetry
from workers.games.walks import walk
from workers.plugins import describe

_MOST_MOVES = 2000  # chess allows 17,695, and self-play learns nothing until a game ends
_SQUARES_TIMES_KINDS = frozenset({
    "amazons", "breakthrough", "checkers", "clobber", "gomoku", "havannah", "hex",
    "lines_of_action", "mnk", "tic_tac_toe", "y",
})  # fmt: skip
"""Sizes alone do not tell: Quoridor has an action for each square, but its steps are relative."""


class OpenSpielGame(Game[Any]):
    def __init__(self, name: str, rules: Any) -> None:
        self.name, self.rules = name, rules
        players, length = rules.num_players(), rules.max_game_length()
        self.sides = tuple(f"player{number}" for number in range(players))
        self.policy_shape = (rules.num_distinct_actions(),)
        # Alone, a draw at the cap could be better than anything that the game offers.
        self.max_moves = length if players == 1 else min(length, _MOST_MOVES)
        self.has_chance = rules.get_type().chance_mode != pyspiel.GameType.ChanceMode.DETERMINISTIC
        low, high, total = rules.min_utility(), rules.max_utility(), rules.utility_sum()
        self._even = (low + high) / 2 if total is None else total / players
        self._span = max(high - self._even, self._even - low) or 1.0
        if inner_name(rules) == "maedn":  # its range is that of four players, however many play
            self._span = players - 1
        visits = list(walk(self))
        whole = all(visit.outcome in (None, 1, 0, -1) for visit in visits)
        self.graded = not (whole and self._span == 1)
        if not (samples := [visit.state for visit in visits if visit.is_a_turn]):
            raise BadRequest("no player ever has a move")
        self.view = View(rules, samples)
        self.board_shape, self.board_dtype = self.view.shape, self.view.dtype
        kinds, rest = divmod(self.policy_size, squares := prod(self.board_shape[1:]))
        if inner_name(rules) in _SQUARES_TIMES_KINDS and squares > 1 and not rest:
            self.actions_per_square = kinds

    def initial(self) -> Any:
        return self.rules.new_initial_state()

    def to_move(self, state: Any) -> int:
        return max(int(state.current_player()), 0)  # at the end it is nobody

    def legal(self, state: Any) -> Sequence[int]:
        actions: list[int] = state.legal_actions()
        return actions

    def chance(self, state: Any) -> tuple[Sequence[int], Sequence[float]] | None:
        if not state.is_chance_node():
            return None
        actions, probabilities = zip(*state.chance_outcomes(), strict=True)
        return actions, probabilities

    def play(self, state: Any, action: int) -> Any:
        try:
            return state.child(action)
        except pyspiel.SpielError as error:
            raise BadRequest(
                f"{self.name} failed for the action {action} after {quote(state.history())}: "
                f"{describe(error)}"
            ) from error

    def outcome(self, state: Any) -> Outcome | None:
        if not state.is_terminal():
            return None
        scaled = [max(-1.0, min(1.0, (u - self._even) / self._span)) for u in state.returns()]
        return tuple(scaled) if len(scaled) > 2 else scaled[0]

    def planes(self, state: Any) -> NDArray[Any]:
        planes: NDArray[Any] = self.view([state], [self.to_move(state)])[0]
        return planes

    def symmetries(self) -> Sequence[Symmetry]:
        return find_symmetries(self, inner_name(self.rules))

    def format_move(self, state: Any, action: int) -> str:
        return " ".join(state.action_to_string(action).split())

    def render(self, state: Any) -> str:
        return str(state).strip("\n")

    def copy_state(self, state: Any) -> Any:
        self._require_own(state)
        return state.clone()

    def state_array(self, roots: Sequence[Any], capacity: int) -> StateArray:
        for root in roots:
            self._require_own(root)
        return _BatchedStates(self, roots)

    def _require_own(self, state: Any) -> None:
        """OpenSpiel trusts a state to be of the game that observes it."""
        if not isinstance(state, pyspiel.State):
            raise BadRequest(f"{quote(state)} is not a state of {self.name}, nor a pyspiel.State")
        if (rules := state.get_game()) is not self.rules and _form(rules) != _form(self.rules):
            raise BadRequest(f"this is a state of {rules}, not of {self.name}")


def _form(rules: Any) -> tuple[Any, ...]:
    """Equal games may spell their parameters differently."""
    kind = rules.get_type()
    shape = kind.provides_observation_tensor and rules.observation_tensor_shape()
    return kind.short_name, rules.num_players(), rules.num_distinct_actions(), shape


class _BatchedStates(PlainStateArray):
    """NumPy costs more for one position than OpenSpiel does, so all are drawn together."""

    _game: OpenSpielGame

    def _draw(self, turns: dict[int, Any], movers: NDArray[np.int8], planes: NDArray[Any]) -> None:
        if rows := list(turns):
            planes[rows] = self._game.view(list(turns.values()), movers[rows].tolist())

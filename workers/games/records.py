"""A played game as one line of JSON: who played, the moves as people write them, the outcome."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from broker.wire.errors import BadRequest, brief
from workers.games.game import Game, Outcome
from workers.games.notation import IllegalMove
from workers.games.outcomes import payoffs


@dataclass(frozen=True)
class Record:
    """players: a name for each side. moves: from `initial()` on, with those of chance.

    outcome: as `Game.outcome` gives it; None for a game that was broken off.
    """

    game: str
    players: Sequence[str]
    moves: Sequence[str]
    outcome: Outcome | None

    @classmethod
    def of(cls, game: Game[Any], players: Iterable[str], actions: Iterable[int]) -> "Record":
        """A game that the rules have not ended is taken to have met the move cap."""
        state, moves = game.initial(), []
        for action in map(int, actions):
            moves.append(game.format_move(state, action))
            state = game.play(state, action)
        paid = payoffs(game, state) or (0.0,) * len(game.sides)
        return cls(game.name, list(players), moves, _as_outcome(paid))

    @classmethod
    def read(cls, document: Mapping[str, Any], game: Game[Any]) -> "Record":
        """Only `moves` is needed. A `result` may name the winning side, or say "draw"."""
        moves, name = document.get("moves"), document.get("game") or game.name
        if name != game.name:
            raise BadRequest(f"game: expected {game.name!r}, got {brief(name)}")
        if type(moves) is not list or not all(type(move) in (str, int) for move in moves):
            raise BadRequest(f"moves: expected a list of moves as text, got {brief(moves)}")
        outcome, players = document.get("outcome"), document.get("players")
        paid = _stated(document.get("result") if outcome is None else outcome, game)
        names = list(map(str, players)) if type(players) is list else []
        return cls(name, names, list(map(str, moves)), paid and _as_outcome(paid))

    def to_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False)

    def replay(self, game: Game[Any]) -> tuple[list[int], tuple[float, ...]]:
        """The actions, and each side's outcome, which is the record's only if the rules give none:
        after a resignation, say."""
        state, actions, made = game.initial(), [], 0
        for number, text in enumerate(self.moves, 1):
            try:
                action = _parse_roll(game, state, text)
                if action is None:
                    action, made = int(game.parse_move(state, text)), made + 1
            except IllegalMove as error:
                raise IllegalMove(f"move {number}: {error}") from None
            actions.append(action)
            state = game.play(state, action)
        ruled, stated = payoffs(game, state), _stated(self.outcome, game)
        if ruled and stated and max(abs(a - b) for a, b in zip(ruled, stated, strict=True)) > 1e-6:
            raise BadRequest(
                f"its outcome is {self.outcome}, but its moves lead to {_as_outcome(ruled)}"
            )
        if not (ruled or stated) and made < game.max_moves:
            raise BadRequest("the game is not over after its moves, and it has no outcome")
        return actions, ruled or stated or (0.0,) * len(game.sides)


def _parse_roll(game: Game[Any], state: Any, text: str) -> int | None:
    """None unless it is for chance to play."""
    if game.outcome(state) is not None or (dice := game.chance(state)) is None:
        return None
    rolls = {game.format_move(state, action): int(action) for action in dice[0]}
    if text.strip() not in rolls:
        raise IllegalMove(f"chance cannot play {brief(text)}, only {', '.join(list(rolls)[:20])}")
    return rolls[text.strip()]


def _as_outcome(paid: Sequence[float]) -> Outcome:
    numbers = [int(number) if number.is_integer() else number for number in paid]
    return numbers if len(numbers) > 2 else numbers[0]


def _stated(outcome: Any, game: Game[Any]) -> tuple[float, ...] | None:
    """Each side's outcome, from any way that a record may put it."""
    sides = [side.lower() for side in game.sides]
    if outcome is None:
        return None
    if type(outcome) is str and (word := outcome.strip().lower()) in (*sides, "draw"):
        loss = 0.0 if word == "draw" else -1 / max(1, len(sides) - 1)
        return tuple(1.0 if side == word else loss for side in sides)
    if type(outcome) in (int, float) and len(sides) <= 2:
        outcome = [outcome, 0 - outcome][: len(sides)]
    is_each = type(outcome) is list and len(outcome) == len(sides)
    if not (is_each and all(type(n) in (int, float) and -1 <= n <= 1 for n in outcome)):
        whose = "each side" if len(sides) > 2 else sides[0]
        raise BadRequest(
            f"outcome: expected a number from -1 to 1 for {whose}, or one of "
            f"{', '.join(sides)}, draw; got {brief(outcome)}"
        )
    return tuple(map(float, outcome))

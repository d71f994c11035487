"""Seeded random games, each played twice, to find out whether a game's methods are pure.

Purity is judged by answers, not by a state's contents: a state may well cache its moves.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from typing import Any, NamedTuple, NoReturn

import numpy as np

from broker import BadRequest
from workers.games.effort import effort
from workers.games.game import Game, Outcome
from workers.games.notation import IllegalMove, quote
from workers.games.outcomes import MOST_ROLLS, endless_chance

_MOST_GAMES = 200
_TRIES = 8  # random answers may agree by chance
_FOR_PEOPLE = ("format_move", "explain_move", "parse_move", "render")


class Reading(NamedTuple):
    """What the methods of these names say of a state.

    A finished one has no moves or material, and one that is up to chance has only its dice.
    """

    to_move: int | None
    outcome: Outcome | None
    legal: list[int]
    planes: bytes
    material: float
    chance: dict[int, float]

    @property
    def actions(self) -> list[int]:
        return self.legal or list(self.chance)


class Trial(NamedTuple):
    """One game: a state and its reading before each action, and after the last."""

    states: list[Any]
    readings: list[Reading]
    actions: list[int]


def read(game: Game[Any], state: Any) -> Reading:
    return Reading(*(_answer(game, method, state) for method in Reading._fields))


def play_trials(game: Game[Any], seconds: float) -> list[Trial]:
    """As many games as fit in about `seconds`; the last may be unfinished."""
    chooser = random.Random(0)
    trials = [_play(game, chooser, deadline=0)]  # one move off the clock, as rules may compile
    deadline = effort() + seconds * 2 / 3  # the rest is for the last game's replay
    while len(trials) < _MOST_GAMES and effort() < deadline:
        trials.append(_play(game, chooser, deadline))
        _replay(game, trials[-1], deadline + seconds / 3)
    return trials


def _play(game: Game[Any], chooser: random.Random, deadline: float) -> Trial:
    """Each state must read the same after every method has had it."""
    trial = states, readings, actions = Trial([game.initial()], [], [])
    with _after(actions):
        readings.append(read(game, states[0]))
        moves = rolls = 0
        while (dice := readings[-1].chance) or (readings[-1].legal and moves < game.max_moves):
            state = states[-1]
            if not dice:
                action, moves, rolls = chooser.choice(readings[-1].legal), moves + 1, 0
            elif rolls < MOST_ROLLS:
                action, rolls = chooser.choices(list(dice), list(dice.values()))[0], rolls + 1
                _require_names(game, state, list(dice))
            else:
                raise endless_chance(game, state)
            for method in _FOR_PEOPLE:
                _use(game, method, state, action)
            states.append(game.play(state, action))
            if (again := read(game, state)) != readings[-1]:
                _blame(game, actions, action, readings[-1], again)
            actions.append(action)
            readings.append(read(game, states[-1]))
            if effort() > deadline and not readings[-1].chance:  # or it may be endless
                break
    return trial


def _require_names(game: Game[Any], state: Any, rolls: list[int]) -> None:
    """A saved game holds only the names."""
    names = [game.format_move(state, action).strip() for action in rolls]
    if len(set(names)) < len(names):
        raise BadRequest(
            f"format_move() gave {quote(names)} for the actions of chance at the position "
            f"{quote(state)}; it must give each a name of its own"
        )


def _replay(game: Game[Any], trial: Trial, deadline: float) -> None:
    """The same game as a search meets it: with other moves tried, and states read long after."""
    states, failure = [game.initial()], None
    try:
        for reading, action in zip(trial.readings, trial.actions, strict=False):
            game.play(states[-1], reading.actions[0])
            states.append(game.play(states[-1], action))
            if effort() > deadline:
                break
    except BadRequest as error:
        failure = error  # most likely an illegal move, in a game that has already gone astray
    for moves, (state, reading) in enumerate(zip(states, trial.readings, strict=False)):
        if (again := read(game, state)) != reading:
            with _after(actions := trial.actions[:moves]):
                _blame(game, actions, min(reading.actions, default=None), reading, again)
    if failure:
        raise failure


def _blame(
    game: Game[Any], actions: list[int], action: int | None, first: Reading, second: Reading
) -> NoReturn:
    """Two readings of one position differ. Find the method at fault, on states made afresh."""
    readers = [name for name, a, b in zip(first._fields, first, second, strict=True) if a != b]

    def reach(line: Sequence[int]) -> Any:
        state = game.initial()
        for move in line:
            state = game.play(state, move)
        return state

    for reader in readers:
        state = reach(actions)
        where = quote(state)
        answers = [_answer(game, reader, state) for _ in range(_TRIES)]
        if others := [answer for answer in answers if answer != answers[0]]:
            raise BadRequest(
                f"{reader}() gave {_contrast(game, answers[0], others[0])} at the position "
                f"{where}; it must depend on the state alone, and leave that as it is"
            )
    # A change that its own state does not show may show in the next.
    places = [(actions, action), *([(actions[:-1], actions[-1])] if actions else [])]
    suspects = ("play", *first._fields, *_FOR_PEOPLE)
    for (line, move), suspect, reader in product(places, suspects, readers):
        state = reach(line)
        where, before = quote(state), _answer(game, reader, state)
        _use(game, suspect, state, move)
        if (after := _answer(game, reader, state)) != before:
            raise BadRequest(
                f"{suspect}() changed the state that it was given, or the game, at the position "
                f"{where}: {reader}() gave {_contrast(game, before, after)}; work on a copy"
            )
    contrast = _contrast(game, getattr(first, readers[0]), getattr(second, readers[0]))
    raise BadRequest(
        f"{'play' if actions else 'initial'}() did not lead to the position "
        f"{quote(reach(actions))} each time: {readers[0]}() gave {contrast}; no method may draw "
        "random numbers, which is for chance(), or change the game or anything that states share"
    )


def _answer(game: Game[Any], method: str, state: Any) -> Any:
    """One field of a `Reading`."""
    dice = game.has_chance and game.outcome(state) is None and game.chance(state)
    if method == "chance":
        return dict(sorted(zip(*dice, strict=True))) if dice else {}
    if dice or (method in ("legal", "material") and game.outcome(state) is not None):
        return {"legal": [], "planes": b"", "material": 0}.get(method)
    answer = getattr(game, method)(state)
    if method == "legal":
        return sorted(answer)
    return answer.tobytes() if method == "planes" else answer


def _use(game: Game[Any], method: str, state: Any, action: int | None) -> None:
    """Call a method for nothing but its side effects."""
    if method in Reading._fields:
        _answer(game, method, state)
    elif method == "render":
        game.render(state)
    elif action is not None and method == "parse_move":
        with suppress(IllegalMove):
            game.parse_move(state, game.format_move(state, action))
    elif action is not None:
        getattr(game, method)(state, action)


def _contrast(game: Game[Any], first: Any, second: Any) -> str:
    if not isinstance(first, bytes):
        return f"{quote(first)} and then {quote(second)}"
    if len(first) != len(second):
        return "planes, in a position that was then up to chance"
    first, second = (np.frombuffer(planes, game.board_dtype) for planes in (first, second))
    place = int(np.argmax(first != second))
    cell = tuple(map(int, np.unravel_index(place, game.board_shape)))
    return f"{first[place]} and then {second[place]} in the cell {cell}"


@contextmanager
def _after(actions: list[int]) -> Iterator[None]:
    """Add the way to the position to a complaint."""
    try:
        yield
    except BadRequest as error:
        if not actions:
            raise
        raise BadRequest(f"{error} (reached by the actions {quote(actions)})") from error

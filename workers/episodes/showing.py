"""An episode for people: boards and moves where its game can be replayed, and else its steps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from broker.wire.episodes import CheckedEpisode
from broker.wire.tensors import Array
from workers.games import BUILT_IN, Game
from workers.games.notation import draw_board
from workers.games.outcomes import payoffs
from workers.models.encoding import Encoding

_MOST_COLUMNS = 26


def describe(episode: CheckedEpisode, playing: tuple[Game[Any], Encoding] | None) -> Iterator[str]:
    version = "" if episode.version is None else f", played by version {episode.version}"
    yield f"episode {episode.id}: {len(episode.actions)} steps{version}"
    if playing and (replayed := _replay(episode, *playing)):
        yield from _game(episode, playing[0], *replayed)
    else:
        yield from _steps(episode, playing)


def _replay(
    episode: CheckedEpisode, game: Game[Any], encoding: Encoding
) -> tuple[list[Any], list[int], list[int]] | None:
    """The states, the moves between them, and each step's place; None unless they agree.

    With no `moves` extra, the steps may be the whole game.
    """
    actions, count = encoding.actions(episode.actions), len(episode.actions)
    moves = episode.extras.get("moves", actions)
    plies = episode.extras.get("plies", np.arange(count))
    if plies.shape != (count,) or any(a.ndim != 1 or a.dtype.kind != "i" for a in (moves, plies)):
        return None
    states = [game.initial()]
    for action in moves.tolist():
        if game.outcome(state := states[-1]) is not None:
            return None
        if action not in (dice[0] if (dice := game.chance(state)) else game.legal(state)):
            return None
        states.append(game.play(state, action))
    for ply, planes in zip(
        plies, encoding.planes(episode.observations[encoding.input]), strict=True
    ):
        is_turn = 0 <= ply < len(moves) and game.chance(states[ply]) is None
        if not (is_turn and np.allclose(game.planes(states[ply]), planes, atol=1e-3)):
            return None
    return states, moves.tolist(), plies.tolist()


def _game(
    episode: CheckedEpisode, game: Game[Any], states: list[Any], moves: list[int], plies: list[int]
) -> Iterator[str]:
    steps, number = {ply: step for step, ply in enumerate(plies)}, 0
    for ply, (state, action) in enumerate(zip(states, moves, strict=False)):
        move = game.format_move(state, action)
        why = f"; {words}" if (words := game.explain_move(state, action)) else ""
        if game.chance(state) is not None:
            yield f"chance: {move}{why}"
            continue
        number += 1
        notes = _notes(episode, steps[ply]) if ply in steps else "not trained on"
        yield f"\n{game.render(state)}"
        yield f"{number}. {game.sides[game.to_move(state)]}: {move} ({notes}){why}"
    yield f"\n{game.render(states[-1])}"
    if paid := payoffs(game, states[-1]):
        yield "outcome: " + ", ".join(f"{s} {p:g}" for s, p in zip(game.sides, paid, strict=True))
    else:
        yield "it stops here, before the game's own end"


def _steps(episode: CheckedEpisode, playing: tuple[Game[Any], Encoding] | None) -> Iterator[str]:
    """As the network saw them, so a board may be the mover's view, and moves may lie between."""
    moves = [f"action {action}" for action in episode.actions.tolist()]
    boards = None
    if playing:
        game, encoding = playing
        boards = encoding.planes(episode.observations[encoding.input])
        if game.name in BUILT_IN:  # whose notation needs no position
            actions, start = encoding.actions(episode.actions).tolist(), game.initial()
            moves = [_built_in_move(game, start, action) for action in actions]
        if not (np.isin(boards, (0, 1)).all() and 1 < boards.shape[-1] <= _MOST_COLUMNS):
            boards = None
    if boards is not None:
        yield "it lacks its game's moves, so each square shows the first plane that is set there"
    for step, move in enumerate(moves):
        if boards is None:
            yield ""
            for name, rows in episode.observations.items():
                shown = np.array2string(np.asarray(rows[step]), precision=4, threshold=200)
                yield f"{name}: {shown}"
        else:
            yield f"\n{_draw(boards[step])}"
        yield f"step {step + 1}: {move} ({_notes(episode, step)})"


def _built_in_move(game: Game[Any], state: Any, action: int) -> str:
    try:
        return game.format_move(state, action)
    except (IndexError, ValueError):  # it leaves the board
        return f"action {action}"


def _draw(planes: Array) -> str:
    """A plane that is set everywhere says whose turn it is, and would hide the empty squares."""
    pieces = (planes != 0) & ~planes.all(axis=(1, 2), keepdims=True)
    symbols = np.where(pieces.any(axis=0), (pieces.argmax(axis=0) + 1).astype(str), ".")
    return draw_board(symbols.tolist())


def _notes(episode: CheckedEpisode, step: int) -> str:
    notes = []
    if (policies := episode.policies) and policies.values is not None:
        own = slice(*policies.offsets[step : step + 2])
        weights = policies.values[own]
        share = weights[policies.indices[own] == episode.actions[step]].sum() / weights.sum()
        notes.append(f"policy {share:.0%}")
    values = episode.extras.get("search_value")
    if values is not None and values.shape == episode.returns.shape:
        notes.append(f"value {values[step]:+.2f}")
    return ", ".join([*notes, f"return {episode.returns[step] + 0:.4g}"])

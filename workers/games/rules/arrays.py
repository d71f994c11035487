"""Kernels that step and observe many positions of a built-in game in one call.

Positions are rows of `cells`. Each has a hash in `keys`, and in `links` the index of the
position before it, or -1. The chain runs up the search tree and on through the game so far.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.games.jit import jit, lean
from workers.games.rules import kernels
from workers.games.rules.cells import MAX_LEGAL, MOVER, OUTCOME, Actions, Cells
from workers.games.states import ALLOWS_WIN, DRAWS, LOSES, ONGOING, WINS, Slots

Keys = NDArray[np.int64]
Verdicts = NDArray[np.int8]


class Positions(NamedTuple):
    """cells: (capacity, squares + 2). keys, links: (capacity + the roots' earlier positions,)."""

    cells: Cells
    keys: Keys
    links: Slots


@lean
def _repeats(keys: Keys, links: Slots, key: int, latest: int) -> bool:
    while latest >= 0 and keys[latest] != key:
        latest = links[latest]
    return latest >= 0


@lean
def step(
    rules: int, positions: Positions, parents: Slots, actions: Actions, children: Slots
) -> None:
    cells, keys, links = positions
    for n in range(len(parents)):
        parent, child = parents[n], children[n]
        kernels.play(rules, cells[parent], actions[n], cells[child])
        if kernels.draws_on_repetition(rules) and cells[child, OUTCOME] == ONGOING:
            keys[child], links[child] = kernels.position_key(cells[child]), parent
            if _repeats(keys, links, keys[child], parent):
                cells[child, OUTCOME] = 0


@jit
def list_moves(rules: int, cells: Cells, slots: Slots) -> tuple[NDArray[np.int32], Actions]:
    """The offsets and the actions of an `Observation`."""
    offsets = np.zeros(len(slots) + 1, np.int32)
    actions = np.empty(len(slots) * MAX_LEGAL, np.int32)
    for n in range(len(slots)):
        offsets[n + 1] = offsets[n] + kernels.legal(rules, cells[slots[n]], actions[offsets[n] :])
    return offsets, actions[: offsets[-1]].copy()


@lean
def write_planes(rules: int, cells: Cells, slots: Slots, planes: NDArray[np.uint8]) -> None:
    for n in range(len(slots)):
        kernels.write_planes(rules, cells[slots[n]], planes[n])


@lean
def _wins(rules: int, cells: Cells, actions: Actions, scratch: Cells) -> int:
    """Write the moves that win in a usual way into `actions` (MAX_LEGAL,); return how many."""
    count = 0
    for n in range(kernels.threats(rules, cells, actions)):
        kernels.play(rules, cells, actions[n], scratch)
        if scratch[OUTCOME] == 1 - 2 * cells[MOVER]:
            actions[count] = actions[n]
            count += 1
    return count


@lean
def _judge_replies(
    rules: int,
    positions: Positions,
    slot: int,
    actions: Actions,
    verdicts: Verdicts,
    after: Cells,
    scratch: Cells,
    replies: Actions,
) -> None:
    """Play every move, and look for a winning reply to each."""
    cells = positions.cells[slot]
    for n in range(len(actions)):
        kernels.play(rules, cells, actions[n], after)
        if after[OUTCOME] != ONGOING:
            own = after[OUTCOME] * (1 - 2 * cells[MOVER])
            verdicts[n] = WINS if own > 0 else LOSES if own < 0 else 0
        elif after[MOVER] != cells[MOVER] and _wins(rules, after, replies, scratch):
            drawn = kernels.draws_on_repetition(rules) and _repeats(
                positions.keys, positions.links, kernels.position_key(after), slot
            )
            verdicts[n] = 0 if drawn else ALLOWS_WIN


@lean
def _judge_repetitions(
    rules: int, positions: Positions, slot: int, actions: Actions, verdicts: Verdicts, after: Cells
) -> None:
    """Find the moves back to an earlier position, from how the two keys differ."""
    cells, keys, links = positions
    earlier = links[slot]
    while earlier >= 0:
        there, back = kernels.moves_between(keys[slot] ^ keys[earlier])
        for n in range(len(actions) if there >= 0 else 0):
            if actions[n] == there or actions[n] == back:
                kernels.play(rules, cells[slot], actions[n], after)
                if after[OUTCOME] == ONGOING and kernels.position_key(after) == keys[earlier]:
                    verdicts[n] = DRAWS
        earlier = links[earlier]


@jit
def judge_moves(
    rules: int,
    positions: Positions,
    roots: int,
    thorough: bool,
    slots: Slots,
    offsets: NDArray[np.int32],
    actions: Actions,
) -> Verdicts:
    """The verdicts of an `Observation`: two plies deep for the first `roots` slots, else one.

    With `thorough` also two where the mover is under threat, and every draw by repetition. No
    network sees the game's history, so its policy would let the search pass such a move by.
    """
    verdicts, wins = np.zeros(len(actions), np.int8), np.empty(MAX_LEGAL, np.int32)
    scratch, passed = np.empty_like(positions.cells[0]), np.empty_like(positions.cells[0])
    for n in range(len(slots)):
        slot, start, end = slots[n], offsets[n], offsets[n + 1]
        if start == end:
            continue
        cells, deep = positions.cells[slot], slot < roots
        won = 0 if deep else _wins(rules, cells, wins, scratch)
        for win in range(won):
            for move in range(start, end):
                verdicts[move] |= actions[move] == wins[win]
        if thorough and not (won or deep):
            for index in range(len(cells)):
                passed[index] = cells[index]
            passed[MOVER] ^= 1
            deep = _wins(rules, passed, wins, scratch) > 0
        moves, found = actions[start:end], verdicts[start:end]
        if deep:
            _judge_replies(rules, positions, slot, moves, found, passed, scratch, wins)
        if thorough and kernels.draws_on_repetition(rules):
            _judge_repetitions(rules, positions, slot, moves, found, scratch)
    return verdicts


@lean
def link_roots(positions: Positions, lengths: NDArray[np.int64]) -> None:
    """Chain each root to its `lengths[root]` earlier keys, which lie in order after the slots."""
    cells, keys, links = positions
    index = len(cells)
    for root in range(len(lengths)):
        latest = -1
        for _ in range(lengths[root]):
            links[index], latest = latest, index
            index += 1
        keys[root], links[root] = kernels.position_key(cells[root]), latest

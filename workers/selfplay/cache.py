"""Evaluations that need not be asked for again.

A search meets many positions that the last move's search met, and games meet one another's.
Remembering the network's answers saves what keeping a subtree would, while each search still
begins with no visits, as sequential halving needs.
"""

from collections.abc import Container
from concurrent.futures import Future
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from broker import Prediction
from broker.client.pipeline import PendingCall
from workers.players.remote import RemoteEvaluation, RemoteNetwork
from workers.search.evaluation import Evaluation, Leaves

_MOST_BYTES = 32 << 20
_BYTES_AN_ENTRY = 150  # what Python needs beside a key's and an answer's own

Answers = dict[bytes, bytes]
"""From a position's planes and legal moves to its logits and each side's value, as float32."""


class EvaluationCache:
    """A `RemoteNetwork` that asks once for each position, under a `deterministic` version.

    It holds the answers of one digest, and drops them with the first reply from another.
    """

    def __init__(self, network: RemoteNetwork, most_bytes: int = _MOST_BYTES) -> None:
        self.network = network
        self.deterministic: Container[int] = ()
        """The versions that are known to give equal answers for equal rows."""
        self._most_bytes, self._bytes = most_bytes, 0
        self._digest: str | None = None  # None while nothing may be remembered
        self._version = 0
        self._newer: Answers = {}
        self._older: Answers = {}

    def __call__(self, leaves: Leaves) -> "RemoteEvaluation | CacheLookup":
        if not self.deterministic:
            return self.network(leaves)
        keys = _keys(leaves)
        if self._digest is None:
            return CacheLookup(self, self.network(leaves), leaves, keys, None, {}, 0)
        newer, older = self._newer, self._older
        known = {key: answer for key in keys if (answer := newer.get(key) or older.get(key))}
        # One row is asked for even if all are known, since only a reply tells of a new version.
        rows = {key: row for row, key in enumerate(keys) if key not in known} or {keys[0]: 0}
        asked = _take(leaves, np.fromiter(rows.values(), np.intp, len(rows)))
        return CacheLookup(self, self.network(asked), asked, list(rows), keys, known, self._version)

    def keep(self, prediction: Prediction, answers: Answers) -> None:
        digest = prediction.digest if prediction.version in self.deterministic else None
        if digest != self._digest:
            self._digest, self._newer, self._older, self._bytes = digest, {}, {}, 0
        if digest is None:
            return
        self._version = prediction.version
        if self._bytes > self._most_bytes // 2:
            self._newer, self._older, self._bytes = {}, self._newer, 0
        before = len(self._newer)
        self._newer |= answers
        key, answer = next(iter(answers.items()))
        self._bytes += (len(self._newer) - before) * (len(key) + len(answer) + _BYTES_AN_ENTRY)


class CacheLookup(NamedTuple):
    """A request in flight for the positions `asked`, and the answers `known` for the others.

    keys: of all the positions wanted, in order; None if each was asked for.
    """

    cache: EvaluationCache
    reply: RemoteEvaluation
    asked: Leaves
    asked_keys: list[bytes]
    keys: list[bytes] | None
    known: Answers
    known_version: int

    @property
    def future(self) -> Future[Prediction] | PendingCall:
        return self.reply.future

    def result(self, timeout: float | None = None) -> Evaluation:
        evaluation, ends = self.reply.result(timeout), self.asked.offsets[1:]
        values = evaluation.values.reshape(-1, 1)
        if evaluation.others is not None:
            values = np.hstack([values, evaluation.others])
        width = values.shape[1]
        logits = evaluation.logits.astype(np.float32)
        numbers = np.insert(logits, ends.repeat(width), values.ravel())
        parts = _split(numbers, self.asked.offsets + width * np.arange(len(ends) + 1))
        fresh = dict(zip(self.asked_keys, parts, strict=True))
        self.cache.keep(self.future.result(), fresh)
        if self.keys is None:
            return evaluation
        answers = list(map((self.known | fresh).__getitem__, self.keys))
        numbers = np.frombuffer(b"".join(answers), np.float32)
        stops = np.cumsum(list(map(len, answers))) // numbers.itemsize
        places = stops[:, None] + np.arange(-width, 0)
        others = numbers[places[:, 1:]] if width > 1 else None
        version = self.known_version if self.known else evaluation.version
        return Evaluation(np.delete(numbers, places), numbers[places[:, 0]], version, others)


def _keys(leaves: Leaves) -> list[bytes]:
    """The moves are part of a key, because a game's planes need not show all that decides them."""
    planes = leaves.planes.reshape(len(leaves.planes), -1)
    moves = _split(leaves.actions, leaves.offsets)
    return [board.tobytes() + legal for board, legal in zip(planes, moves, strict=True)]


def _split(flat: NDArray[np.generic], offsets: NDArray[np.integer]) -> list[bytes]:
    whole = flat.tobytes()
    return [whole[start:end] for start, end in pairwise((offsets * flat.itemsize).tolist())]


def _take(leaves: Leaves, rows: NDArray[np.intp]) -> Leaves:
    counts = np.diff(leaves.offsets)[rows]
    offsets = np.append(0, np.cumsum(counts)).astype(np.int32)
    places = np.arange(offsets[-1]) + np.repeat(leaves.offsets[rows] - offsets[:-1], counts)
    return Leaves(leaves.planes[rows], offsets, leaves.actions[places])

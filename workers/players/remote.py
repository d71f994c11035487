"""The search's `evaluate`, answered by the fleet's workers."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from broker import BadRequest, Client, ModelInfo, Prediction, Sparse
from broker.client.pipeline import PendingCall, Pipeline
from broker.wire.tensors import Array
from workers.games import Game, load_game, needs_no_code
from workers.models.encoding import Encoding
from workers.models.softmax import PROBED_ROWS, PolicyReader
from workers.search.evaluation import Evaluation, Leaves


class RemoteEvaluation(NamedTuple):
    """A request in flight."""

    future: Future[Prediction] | PendingCall
    network: "RemoteNetwork"
    boards: Array

    def result(self, timeout: float | None = None) -> Evaluation:
        return self.network.read(self.future.result(timeout), self.boards, timeout)


class RemoteNetwork:
    """One version of a model, `current` by default. Raises `BadRequest` if it cannot play `game`.

    `request` is passed on to `submit`: `priority` and `timeout`.
    """

    def __init__(
        self,
        fleet: Client | Pipeline,
        info: ModelInfo,
        game: Game[Any],
        version: int | str | None = None,
        **request: Any,
    ) -> None:
        self.version = version
        submit: Callable[..., Future[Prediction] | PendingCall] = (
            fleet.submit if isinstance(fleet, Pipeline) else partial(fleet.submit, info.name)
        )
        self._submit = partial(submit, version=version, **request)
        self.encoding = Encoding(game, info.name, info.signature, info.planes)
        self._value, self._others = self.encoding.value_outputs()
        self.softmax = info.softmax
        """As `ModelInfo.softmax`."""
        self._reader = PolicyReader()

    def __call__(self, leaves: Leaves) -> RemoteEvaluation:
        encoding = self.encoding
        boards = encoding.boards(leaves.planes)
        select = {encoding.policy: Sparse(leaves.offsets, encoding.entries(leaves.actions))}
        future = self._submit(boards, select=select)
        return RemoteEvaluation(future, self, boards)

    def read(self, prediction: Prediction, boards: Array, timeout: float | None) -> Evaluation:
        policy, version = self.encoding.policy, prediction.version
        logits = self._reader.logits(
            prediction[policy].values,
            self.softmax.get(version),
            prediction.digest,
            lambda: self._submit(boards[:PROBED_ROWS]).result(timeout)[policy],
        )
        others = prediction[self._others] if self._others else None
        return Evaluation(logits, prediction[self._value], version, others, prediction.digest)


def built_in_game(model: str, game: str | None) -> Game[Any]:
    """The game that a model's manifest names. A name from Redis never loads a user's code."""
    if not needs_no_code(game):
        raise BadRequest(
            f"model {model!r} plays no built-in game; say which with "
            "--game NAME, --game file.py:Class or --game module:Class (for a Player, game=)"
        )
    return load_game(game)

"""The search's `evaluate`, answered by the fleet's workers."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from math import prod
from typing import Any, NamedTuple

from broker import BadRequest, Client, ModelInfo, Prediction, Sparse
from broker.client.pipeline import PendingCall, Pipeline
from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.games import Game, load_game, needs_no_code
from workers.models.softmax import PROBED_ROWS, as_logits, could_be_probabilities, ends_in_softmax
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
        self._policy, self._value = outputs_for(game, info.name, info.signature)
        (board,) = info.signature.inputs.values()
        self.board_shape = board.shape
        """The game's planes, as this model takes them: it may want them flat."""
        self.softmax = info.softmax
        """As `ModelInfo.softmax`. Any other version is probed."""
        self._probed: dict[str, bool | None] = {}  # of the last such digest

    def __call__(self, leaves: Leaves) -> RemoteEvaluation:
        boards = leaves.planes.reshape(-1, *self.board_shape)
        select = {self._policy: Sparse(leaves.offsets, leaves.actions)}
        future = self._submit(boards, select=select)
        return RemoteEvaluation(future, self, boards)

    def read(self, prediction: Prediction, boards: Array, timeout: float | None) -> Evaluation:
        """The legal moves' entries cannot prove a softmax, so in doubt it asks for whole rows."""
        entries, softmax = prediction[self._policy].values, self.softmax.get(prediction.version)
        if softmax is None and could_be_probabilities(entries):
            if prediction.digest not in self._probed:
                probe = self._submit(boards[:PROBED_ROWS])
                policy = probe.result(timeout)[self._policy]
                self._probed = {prediction.digest: ends_in_softmax(policy)}
            softmax = self._probed[prediction.digest]
        logits = as_logits(entries) if softmax else entries
        return Evaluation(logits, prediction[self._value], prediction.version)


def built_in_game(model: str, game: str | None) -> Game[Any]:
    """The game that a model's manifest names. A name from Redis never loads a user's code."""
    if not needs_no_code(game):
        raise BadRequest(
            f"model {model!r} plays no built-in game; say which with "
            "--game NAME, --game file.py:Class or --game module:Class"
        )
    return load_game(game)


def outputs_for(game: Game[Any], model: str, signature: Signature) -> tuple[str, str]:
    """The names of a model's policy and value. Raises `BadRequest` if it cannot play `game`."""
    policy, value = signature.policy_output, signature.value_output
    # Any other shape of the same size may be transposed, and would get scrambled planes.
    shapes, flat = [spec.shape for spec in signature.inputs.values()], (prod(game.board_shape),)
    if not (
        policy
        and value
        and shapes in ([game.board_shape], [flat])
        and (signature.outputs[policy].size, signature.outputs[value].size) == (game.policy_size, 1)
    ):
        raise BadRequest(
            f"model {model!r} cannot play {game.name}, which needs one input of shape "
            f"{game.board_shape}, planes first, or {flat}, a policy of {game.policy_size} moves "
            f"and a value; it has {signature}"
        )
    return policy, value

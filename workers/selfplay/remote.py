"""The search's `evaluate`, answered by the fleet's workers."""

from concurrent.futures import Future
from math import prod
from typing import Any, NamedTuple

from broker import BadRequest, Client, ModelInfo, Prediction, Sparse
from broker.signature import Signature
from workers.games import BUILT_IN, Game, load_game
from workers.selfplay.evaluation import Evaluation, Leaves


class Reply(NamedTuple):
    """A request in flight, and the names of the outputs to take from its answer."""

    future: Future[Prediction]
    policy: str
    value: str

    def result(self, timeout: float | None = None) -> Evaluation:
        prediction: Any = self.future.result(timeout)
        logits = prediction[self.policy].values
        return Evaluation(logits, prediction[self.value], prediction.version)


class RemoteNetwork:
    """One version of a model, `current` by default. Raises `BadRequest` if it cannot play `game`.

    `request` is passed on to `Client.submit`: `priority` and `timeout`.
    """

    def __init__(
        self,
        fleet: Client,
        info: ModelInfo,
        game: Game[Any],
        version: int | str | None = None,
        **request: Any,
    ) -> None:
        self.version = version
        self._fleet, self._model, self._request = fleet, info.name, {"version": version, **request}
        self._policy, self._value = outputs_for(game, info.name, info.signature)
        (board,) = info.signature.inputs.values()
        self.board_shape = board.shape
        """The game's planes, as this model takes them: it may want them flat."""

    def __call__(self, leaves: Leaves) -> Reply:
        boards = leaves.planes.reshape(-1, *self.board_shape)
        select = {self._policy: Sparse(leaves.offsets, leaves.actions)}
        future = self._fleet.submit(self._model, boards, select=select, **self._request)
        return Reply(future, self._policy, self._value)


def built_in_game(info: ModelInfo) -> Game[Any]:
    """The game that a model's manifest names. A name from Redis never loads a user's code."""
    if info.game is None or info.game not in BUILT_IN:
        raise BadRequest(
            f"model {info.name!r} plays no built-in game; say which with "
            "--game NAME, --game file.py:Class or --game module:Class"
        )
    return load_game(info.game)


def outputs_for(game: Game[Any], model: str, signature: Signature) -> tuple[str, str]:
    """The names of a model's policy and value. Raises `BadRequest` if it cannot play `game`."""
    policy, value = signature.policy_output, signature.value_output
    if not (
        policy
        and value
        and [spec.size for spec in signature.inputs.values()] == [prod(game.board_shape)]
        and (signature.outputs[policy].size, signature.outputs[value].size) == (game.policy_size, 1)
    ):
        raise BadRequest(
            f"model {model!r} cannot play {game.name}, which needs one input of shape "
            f"{game.board_shape}, a policy of {game.policy_size} logits and a value; "
            f"it has {signature}"
        )
    return policy, value

"""The search's `evaluate`, answered by a model in this process."""

from typing import Any

import numpy as np

from broker.wire.signature import Signature
from workers.games import Game
from workers.models.model import Model
from workers.models.softmax import (
    as_logits,
    probe_softmax,
)
from workers.players.remote import outputs_for
from workers.search.evaluation import Evaluation, Leaves


class LocalNetwork:
    """Raises `BadRequest` if the model cannot play `game`. `softmax` is as its manifest has it."""

    def __init__(
        self, model: Model, name: str, game: Game[Any], softmax: bool | None = None
    ) -> None:
        self._model, signature = model, Signature(model.inputs, model.outputs)
        self._policy, self._value = outputs_for(game, name, signature)
        ((self._input, self._spec),) = model.inputs.items()
        self._softmax = probe_softmax(signature, model.predict) if softmax is None else softmax

    def __call__(self, leaves: Leaves) -> Evaluation:
        boards = leaves.planes.reshape(-1, *self._spec.shape).astype(self._spec.dtype, copy=False)
        size = self._model.max_batch
        answers = [
            self._model.predict({self._input: boards[start : start + size]})
            for start in range(0, len(boards), size)
        ]
        policy = np.concatenate([answer[self._policy] for answer in answers])
        values = np.concatenate([answer[self._value] for answer in answers])
        legal = leaves.select(policy)
        return Evaluation(as_logits(legal) if self._softmax else legal, values)

"""The search's `evaluate`, answered by a model in this process."""

from typing import Any

import numpy as np

from broker.wire.convert import as_dtype
from broker.wire.signature import Signature
from workers.games import Game
from workers.models.encoding import Encoding
from workers.models.model import Model
from workers.models.softmax import PolicyReader
from workers.search.evaluation import Evaluation, Leaves


class LocalNetwork:
    """Raises `BadRequest` if the model cannot play `game`.

    softmax, planes: as its manifest has them.
    """

    def __init__(
        self,
        model: Model,
        name: str,
        game: Game[Any],
        softmax: bool | None = None,
        planes: str | None = None,
    ) -> None:
        self._model, self._softmax, self._reader = model, softmax, PolicyReader()
        self._encoding = Encoding(game, name, Signature(model.inputs, model.outputs), planes)
        self._value, self._others = self._encoding.value_outputs()

    def __call__(self, leaves: Leaves) -> Evaluation:
        model, encoding = self._model, self._encoding
        name = encoding.input
        boards = as_dtype(encoding.boards(leaves.planes), model.inputs[name].dtype, "planes")
        answers = [
            model.predict({name: boards[start : start + model.max_batch]})
            for start in range(0, len(boards), model.max_batch)
        ]
        policy, values, *others = (
            np.concatenate([answer[output] for answer in answers])
            for output in filter(None, (encoding.policy, self._value, self._others))
        )
        entries = leaves._replace(actions=encoding.entries(leaves.actions)).select(policy)
        logits = self._reader.logits(entries, self._softmax, "", lambda: policy)
        return Evaluation(logits, values, None, *others)

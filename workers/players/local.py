"""The search's `evaluate`, answered by a model in this process."""

from typing import Any

import numpy as np

from broker.wire.convert import as_dtype
from broker.wire.signature import Signature
from workers.games import Game
from workers.models.encoding import Encoding
from workers.models.model import Model, predict_selected
from workers.models.softmax import PROBED_ROWS, PolicyReader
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
        self._width = game.policy_size

    def __call__(self, leaves: Leaves) -> Evaluation:
        model, encoding = self._model, self._encoding
        name = encoding.input
        boards = as_dtype(encoding.boards(leaves.planes), model.inputs[name].dtype, "planes")
        entries, parts = encoding.entries(leaves.actions), []
        for start in range(0, len(boards), model.max_batch):
            offsets = leaves.offsets[start : start + model.max_batch + 1]
            rows = np.repeat(np.arange(len(offsets) - 1), offsets[1:] - offsets[:-1])
            places = {encoding.policy: rows * self._width + entries[offsets[0] : offsets[-1]]}
            batch = {name: boards[start : start + model.max_batch]}
            parts.append(predict_selected(model, batch, places))
        selected, values, *others = (
            np.concatenate([part[output] for part in parts])
            for output in filter(None, (encoding.policy, self._value, self._others))
        )
        probed = {name: boards[: min(PROBED_ROWS, model.max_batch)]}
        logits = self._reader.logits(
            selected, self._softmax, "", lambda: model.predict(probed)[encoding.policy]
        )
        return Evaluation(logits, values, None, others[0] if others else None)

"""What the two hand-written designs compute: the same network and weights, in Keras."""

from pathlib import Path

import numpy as np

from benchmarks.peers.settings import SETTINGS
from workers.models.formats.weights import set_weights
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_keras import build_keras
from workers.models.runtimes.backend import load_tensorflow


def load():
    load_tensorflow(SETTINGS["threads"], "cpu")
    network = Residual.from_json(SETTINGS["architecture"])
    model = build_keras(network)
    set_weights(model, Path(SETTINGS["weights"]).read_bytes())
    return model, np.zeros((3, *network.board), np.uint8)


def answer_batch(predict, requests: list[np.ndarray]) -> list[dict[str, np.ndarray]]:
    outputs = predict(np.concatenate(requests))
    replies, start = [], 0
    for boards in requests:
        end = start + len(boards)
        replies.append({name: output[start:end] for name, output in outputs.items()})
        start = end
    return replies


def warm_up(predict, sample: np.ndarray) -> None:
    """Keras traces a function for each new batch size, until it has seen a few."""
    for rows in range(1, len(sample) + 1):
        predict(sample[:rows])

"""No LiteRT model is used before it has given the outputs of a reference."""

from collections.abc import Callable, Mapping

import numpy as np

from broker.wire.errors import ModelError
from broker.wire.tensors import Array
from workers.models.failures import blaming
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_litert import build_litert
from workers.models.resnet.residual_numpy import forward
from workers.models.runtimes.litert import LiteRTModel, Tuning
from workers.models.samples import sample_batch

_TOLERANCE = 1e-4
_ROWS = 3

Predict = Callable[[dict[str, Array]], Mapping[str, Array]]


def load_residual(
    network: Residual,
    weights: Mapping[str, Array],
    threads: int = 1,
    max_batch: int | None = None,
    plan: Tuning | None = None,
) -> LiteRTModel:
    """A built-in network, checked against its NumPy reference, with no TensorFlow."""
    with blaming("LiteRT cannot run it"):
        content = build_litert(network, weights)
        model = LiteRTModel(content, network.signature, threads, max_batch, plan=plan)
    verify(model, lambda batch: forward(network, weights, batch["board"]), "the reference")
    return model


def verify(model: LiteRTModel, reference: Predict, whose: str) -> None:
    """Raise ModelError unless both give the same outputs on made-up rows."""
    batch = sample_batch(model.inputs, _ROWS)
    outputs = model.predict(batch)
    for name, wanted in reference(batch).items():
        got = outputs[name]
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise ModelError(f"LiteRT gives {name!r} as {got.dtype} {got.shape}, unlike {whose}")
        # Rounding grows with the largest number in play, and made-up inputs can make it large.
        scale = max(1.0, float(np.abs(wanted.astype(float)).max()))
        if not np.allclose(got, wanted, rtol=0, atol=_TOLERANCE * scale):
            gap = np.abs(got.astype(float) - wanted).max()
            raise ModelError(f"LiteRT's {name!r} differs from {whose}'s by {gap:.2g}")

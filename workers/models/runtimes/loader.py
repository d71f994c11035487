"""Which runtime computes a network: the first of `RUNTIMES` that suits it and can load it."""

import logging
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from broker.wire.errors import ModelError
from broker.wire.tensors import Array
from workers.models.model import Model
from workers.models.networks import BuiltInNetwork, KerasNetwork, Network, OnnxNetwork
from workers.models.runtimes.backend import load_tensorflow, uses_gpu
from workers.models.runtimes.converter import CONVERTER
from workers.models.runtimes.litert import Tuning
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.traced import TracedGraph

log = logging.getLogger(__name__)


class Runtime(Protocol):
    """Each source has its own, which may keep what holds for all versions of a graph."""

    name: str
    passes_nan: bool
    """Whether NaN in an input reaches the outputs. LiteRT's kernels turn it into numbers."""

    def suits(self, network: Network, options: RuntimeOptions) -> bool: ...

    def load(self, network: Any, options: RuntimeOptions) -> Model: ...


class OnnxRuntime:
    name, passes_nan = "ONNX Runtime", True

    def suits(self, network: Network, options: RuntimeOptions) -> bool:
        return isinstance(network, OnnxNetwork)

    def load(self, network: OnnxNetwork, options: RuntimeOptions) -> Model:
        from workers.models.runtimes.onnx import OnnxModel

        return OnnxModel(network.weights, list(network.manifest.signature.outputs), options)


class LiteRT:
    name, passes_nan = "LiteRT", False

    def __init__(self) -> None:
        self._plans: dict[str, Tuning] = {}

    def suits(self, network: Network, options: RuntimeOptions) -> bool:
        return isinstance(network, KerasNetwork) and not wants_tensorflow(options)

    def load(self, network: KerasNetwork, options: RuntimeOptions) -> Model:
        model = network.on_litert(options, self._plans.get(network.graph))
        self._plans[network.graph] = model.plan
        return model


class TensorFlow:
    name, passes_nan = "TensorFlow", True

    def __init__(self) -> None:
        self._traced: dict[str, TracedGraph] = {}

    def suits(self, network: Network, options: RuntimeOptions) -> bool:
        return isinstance(network, KerasNetwork) and options.runtime != "litert"

    def load(self, network: KerasNetwork, options: RuntimeOptions) -> Model:
        load_tensorflow(options.threads, options.device)
        if network.graph not in self._traced:
            gpu = uses_gpu(options)
            self._traced[network.graph] = TracedGraph(
                network.build(),
                network.manifest.signature,
                xla=gpu and options.batching != "off",
                mixed_precision=gpu and options.mixed_precision,
            )
        return self._traced[network.graph].with_weights(network.weights, options.max_batch)


RUNTIMES: tuple[Callable[[], Runtime], ...] = (OnnxRuntime, LiteRT, TensorFlow)


def wants_tensorflow(options: RuntimeOptions) -> bool:
    return options.runtime == "tensorflow" or uses_gpu(options)


class Loader:
    """Loads the versions of one model. Until it is closed, the converter's process may stay."""

    def __init__(self, model: str) -> None:
        self._model, self._runtimes = model, [make() for make in RUNTIMES]
        self._failed: set[tuple[Runtime, str]] = set()
        CONVERTER.join(self)

    def load(self, network: Network, options: RuntimeOptions) -> Model:
        network.check()  # bad weights are the version's fault, and no reason to give up a runtime
        first, *others = (
            runtime
            for runtime in self._runtimes
            if runtime.suits(network, options) and (runtime, network.graph) not in self._failed
        )
        if not others:
            return first.load(network, options)
        fall_back = partial(others[0].load, network, options)
        try:
            model = first.load(network, options)
        except ModelError as error:
            if not CONVERTER.serves(self):
                raise
            model = fall_back()
            log.warning("%s runs on %s, not %s: %s", self._model, others[0].name, first.name, error)
            if not isinstance(network, BuiltInNetwork):  # whose graph is never to blame
                self._failed.add((first, network.graph))
            return model
        floats = [name for name, spec in model.inputs.items() if "float" in spec.dtype]
        return model if first.passes_nan or not floats else _WhileFinite(model, floats, fall_back)

    def close(self) -> None:
        CONVERTER.leave(self)


class _WhileFinite(Model):
    """`exact` makes the model for batches with NaN or an infinity, when the first one comes."""

    def __init__(self, fast: Model, floats: list[str], exact: Callable[[], Model]) -> None:
        self.inputs, self.outputs = fast.inputs, fast.outputs
        self.max_batch, self.runtime = fast.max_batch, fast.runtime
        self._fast, self._floats, self._exact = fast, floats, cache(exact)

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        for name in self._floats:
            if not np.isfinite(batch[name]).all():
                return self._exact().predict(batch)
        return self._fast.predict(batch)

"""Which runtime computes a network: the first of `RUNTIMES` that suits it and can load it."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

from broker.wire.errors import ModelError
from workers.models.model import Model
from workers.models.networks import BuiltInNetwork, KerasNetwork, Network, OnnxNetwork
from workers.models.runtimes.backend import load_tensorflow, uses_gpu
from workers.models.runtimes.converter import CONVERTER
from workers.models.runtimes.finite import WhileFinite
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
            self._traced[network.graph] = TracedGraph(network.build(), network.manifest.signature)
        model = self._traced[network.graph].with_weights(network.weights, options.max_batch)
        if uses_gpu(options):
            model.use_gpu(options)
        return model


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
        takes_floats = any("float" in spec.dtype for spec in model.inputs.values())
        is_safe = first.passes_nan or not takes_floats
        return model if is_safe else WhileFinite(model, cache(fall_back))

    def close(self) -> None:
        CONVERTER.leave(self)

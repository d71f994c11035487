"""TensorFlow SavedModel folders, run through their serving signature."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from broker.wire.errors import ModelError
from broker.wire.signature import Signature, TensorSpec
from workers.models.runtimes.backend import load_tensorflow, uses_gpu
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.traced import TensorFlowModel, can_compile
from workers.models.sources.specs import name_outputs


class SavedModel:
    def __init__(self, folder: Path, options: RuntimeOptions) -> None:
        self._options = options
        self._tf = load_tensorflow(options.threads, options.device)
        self._loaded = self._tf.saved_model.load(str(folder))  # it owns the variables
        functions = self._loaded.signatures
        if "serving_default" not in functions and len(functions) != 1:
            raise ModelError(f"expected the signature serving_default, got {list(functions)}")
        self._function = functions.get("serving_default") or next(iter(functions.values()))
        self._inputs = _specs(self._function.structured_input_signature[1])
        self._outputs = _specs(self._function.structured_outputs)

    def signature(self, outputs: Sequence[str] | None) -> Signature:
        names = name_outputs(list(self._outputs), outputs)
        return Signature(self._inputs, dict(zip(names, self._outputs.values(), strict=True)))

    def model(self, signature: Signature) -> TensorFlowModel:
        def call(*inputs: Any) -> list[Any]:
            results = self._function(**dict(zip(self._inputs, inputs, strict=True)))
            return [results[name] for name in self._outputs]

        xla = uses_gpu(self._options) and can_compile(signature)
        function = self._tf.function(call, jit_compile=True, autograph=False) if xla else call
        return TensorFlowModel(function, signature, self._options.max_batch, xla=xla)


def _specs(tensors: Mapping[str, Any]) -> dict[str, TensorSpec]:
    """A SavedModel keeps no order, so sort by name, with output_2 before output_10."""
    specs = {}
    for name in sorted(tensors, key=lambda name: (name.rstrip("0123456789"), len(name), name)):
        shape, dtype = tensors[name].shape, tensors[name].dtype.name
        if not shape.rank or shape[0] is not None:
            raise ModelError(
                f"{name!r} must have a first axis of any length, for the batch; it has {shape}"
            )
        specs[name] = TensorSpec("str" if dtype == "string" else dtype, tuple(shape[1:]))
    return specs

"""TensorFlow SavedModel folders, run through one of their signatures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from broker.wire.errors import ModelError
from broker.wire.signature import Signature, TensorSpec
from workers.models.rows.tensorflow_graph import analyse, shape_of
from workers.models.runtimes.backend import load_tensorflow, uses_gpu
from workers.models.runtimes.graph import spec_of
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.traced import Compilable, TensorFlowModel
from workers.models.sources.specs import name_outputs

DEFAULT_SIGNATURE = "serving_default"
_TRAVELS_AS = {"string": "str", "bfloat16": "float32"}


class SavedModel:
    def __init__(self, folder: Path, name: str | None, options: RuntimeOptions) -> None:
        self._options = options
        self._tf = load_tensorflow(options.threads, options.device)
        self._loaded = self._tf.saved_model.load(str(folder))  # it owns the variables
        self._function = _choose(self._loaded.signatures, name)
        self._inputs = _in_order(self._function.structured_input_signature[1])
        self._outputs = _in_order(self._function.structured_outputs)

    def signature(self, outputs: Sequence[str] | None) -> Signature:
        names = name_outputs(list(self._outputs), outputs)
        specs = dict(zip(names, _specs(self._outputs).values(), strict=True))
        return Signature(_specs(self._inputs), specs)

    def model(self, signature: Signature) -> TensorFlowModel:
        options = self._options

        def call(*inputs: Any) -> list[Any]:
            results = self._function(**dict(zip(self._inputs, inputs, strict=True)))
            return [results[name] for name in self._outputs]

        verdict = analyse(self._function, len(self._inputs), sorted(self._outputs))
        one_row = [name for name, x in self._inputs.items() if (shape_of(x) or [])[:1] == [1]]
        specs = [self._tf.TensorSpec(x.shape, x.dtype) for x in self._inputs.values()]
        function = Compilable(call, specs)
        model = TensorFlowModel(function, (), signature, verdict, options.max_batch, one_row)
        if uses_gpu(options):
            model.use_gpu(options)
        return model


def _choose(functions: Mapping[str, Any], name: str | None) -> Any:
    if not functions:
        raise ModelError("it has no signature; save it with `signatures=`, or with model.export()")
    if (chosen := name or DEFAULT_SIGNATURE) in functions:
        return functions[chosen]
    if name or len(functions) > 1:
        raise ModelError(
            f"it has no signature {chosen!r}; add --signature with one of {', '.join(functions)}"
        )
    return next(iter(functions.values()))


def _in_order(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """A SavedModel keeps no order, so sort by name, with output_2 before output_10."""
    names = sorted(tensors, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    return {name: tensors[name] for name in names}


def _specs(tensors: Mapping[str, Any]) -> dict[str, TensorSpec]:
    specs = {}
    for name, tensor in tensors.items():
        dtype = _TRAVELS_AS.get(tensor.dtype.name, tensor.dtype.name)
        specs[name] = spec_of(name, dtype, shape_of(tensor), binary=dtype == "str")
    return specs

"""Holding a model to what it declares."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from broker.wire.convert import as_inputs, as_tensor
from broker.wire.errors import BadRequest, FleetError, ModelError, brief
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import Array
from workers.models.failures import blaming, one_line
from workers.models.model import Model
from workers.models.runtimes.torch_tensors import from_torch, is_torch


def declared_signature(model: Model) -> Signature:
    """The signature of a user's model, once its whole declaration is known to be sound."""
    name = type(model).__name__
    signature = Signature(_declared(model, "inputs"), _declared(model, "outputs"))
    if type(model).predict is Model.predict:
        raise BadRequest(f"{name} must define predict(self, batch)")
    if not isinstance(model.max_batch, int) or model.max_batch < 1:
        raise BadRequest(f"{name}.max_batch: expected 1 or more, got {brief(model.max_batch)}")
    if not isinstance(model.batched, bool):
        raise BadRequest(f"{name}.batched: expected True or False, got {brief(model.batched)}")
    declared_sample(model, signature)
    return signature


def defines_load(model: Model) -> bool:
    """A `load` that cannot take one argument is some other method of the user's."""
    try:
        inspect.signature(model.load).bind({})
    except (TypeError, ValueError):
        return False
    return getattr(model.load, "__func__", None) is not Model.load


def declared_sample(model: Model, signature: Signature) -> dict[str, Array] | None:
    """The model's sample as a batch of one row."""
    if model.sample is None:
        return None
    field = f"{type(model).__name__}.sample"
    row = as_inputs(model.sample, signature, field)
    batch = {
        name: row[name] if s.whole else row[name][None] for name, s in signature.inputs.items()
    }
    signature.check_shapes(batch, field)
    return batch


def _declared(model: Model, side: str) -> dict[str, TensorSpec]:
    specs, field = getattr(model, side, None), f"{type(model).__name__}.{side}"
    if not isinstance(specs, Mapping) or not specs:
        raise BadRequest(
            f'{field}: expected a dict such as {{"x": TensorSpec("float32", (3,))}}, '
            f"got {'an empty one' if specs == {} else brief(specs)}"
        )
    for name, spec in specs.items():
        if not isinstance(name, str) or not name:
            raise BadRequest(f"{field}: expected text for each name, got {brief(name)}")
        if not isinstance(spec, TensorSpec):
            raise BadRequest(f"{field}[{name!r}]: expected a TensorSpec, got {brief(spec)}")
    return dict(specs)


class CheckedModel(Model):
    """A model whose every result is checked and copied, so that it may reuse its own arrays."""

    def __init__(self, model: Model, max_batch: int | None = None) -> None:
        self.inner = model
        self.inputs, self.outputs, self.sample = model.inputs, model.outputs, model.sample
        self.max_batch, self.runtime = max_batch or model.max_batch, model.runtime
        specs = (*model.inputs.values(), *model.outputs.values())
        self.batched = model.batched and not any(spec.whole for spec in specs)

    @property
    def device(self) -> Any:
        return self.inner.device

    def setup(self) -> None:
        self.inner.setup()
        self.try_sample()

    def try_sample(self) -> None:
        if batch := declared_sample(self.inner, Signature(self.inputs, self.outputs)):
            with blaming("it fails on its sample"):
                self.predict(batch)

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        return self.predict_selected(batch, {})

    def predict_selected(
        self, batch: dict[str, Array], places: Mapping[str, Array]
    ) -> Mapping[str, Array]:
        rows = len(next(iter(batch.values()))) if self.batched else None
        try:
            result = self.inner.predict(batch)
        except FleetError:
            raise
        except (Exception, SystemExit) as error:
            raise ModelError(f"predict raised {one_line(error)}") from error
        if not isinstance(result, Mapping) or result.keys() != self.outputs.keys():
            came = list(result) if isinstance(result, Mapping) else brief(result)
            raise ModelError(f"predict must return a dict with {list(self.outputs)}; got {came}")
        return {n: self._output(n, result[n], rows, places.get(n)) for n in self.outputs}

    def close(self) -> None:
        self.inner.close()

    def _output(self, name: str, value: Any, rows: int | None, places: Array | None) -> Array:
        spec, field = self.outputs[name], f"predict's result {name!r}"
        if type(value) is not np.ndarray and is_torch(value):
            if places is not None and value.shape == (rows, *spec.shape):  # where it lies
                return _converted(from_torch(value.reshape(-1)[places]), spec, field)
            value = from_torch(value)
        array = _converted(value, spec, field)
        if not spec.describes(array) or (rows is not None and len(array) != rows):
            wanted = spec if rows is None else f"{spec} with {rows} rows"
            raise ModelError(f"{field}: expected {wanted}, got shape {array.shape}")
        return np.array(array, order="C") if places is None else array.take(places)


def _converted(value: Any, spec: TensorSpec, field: str) -> Array:
    try:
        return as_tensor(value, spec, field)
    except BadRequest as error:  # the fault is not the caller's
        raise ModelError(str(error)) from None

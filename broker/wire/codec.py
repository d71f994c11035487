"""A request's tensors against one signature. Each set of shapes is checked only the first time."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy import ndarray

from broker.wire.convert import as_dtype, as_tensor, by_name
from broker.wire.errors import BadRequest, TooLarge, brief
from broker.wire.messages import MAX_REPLY_BYTES, Request, unpack_value
from broker.wire.selections import Selection, SparseTensors, encode_selection, read_selection
from broker.wire.signature import Signature
from broker.wire.tensors import NUMERIC, Array, Sparse, Tensor, decode_tensor, encode_tensor

Tensors = dict[str, Tensor[Any]]
Part = tuple[Tensors, int, int]
"""A request's inputs, from one row to another."""

_MOST_LAYOUTS = 1024
_decode_numbers = msgspec.msgpack.Decoder(Tensor[bytes]).decode


class Layout(msgspec.Struct, gc=False):
    """What follows from the shapes of a request's inputs.

    rows: as `Signature.rows_in` counts them.
    row_shapes: equal for requests whose rows can be joined; None if its own cannot.
    one_row: the caller left out the rows' axis. shapes: by input, with that axis.
    """

    rows: int
    row_shapes: tuple[tuple[int, ...], ...] | None
    one_row: bool
    shapes: dict[str, tuple[int, ...]]


class Codec:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self._specs = signature.accepted
        self._only = next(iter(signature.inputs)) if len(signature.inputs) == 1 else None
        self._numeric = {
            name: (NUMERIC[spec.dtype], spec.dtype, f"inputs.{name}")
            for name, spec in self._specs.items()
            if spec.dtype in NUMERIC
        }
        self.widths = {name: spec.size for name, spec in signature.outputs.items() if spec.size}
        row_bytes = sum(spec.row_bytes for spec in signature.outputs.values())
        self._most_rows = MAX_REPLY_BYTES // max(row_bytes, 1)
        self._layouts: dict[Hashable, Layout] = {}

    def pick(self, inputs: Any) -> Any:
        """Without those that the model does not take, if it has all that it needs."""
        if isinstance(inputs, Mapping) and self.signature.inputs.keys() <= inputs.keys():
            return {name: inputs[name] for name in self._specs if name in inputs}
        return inputs

    def encode(self, inputs: Any) -> tuple[Tensors, Layout]:
        """A copy of whatever a caller gave, converted where that loses nothing."""
        if type(inputs) is ndarray and self._only:
            inputs = {self._only: inputs}
        elif type(inputs) is not dict:
            inputs = by_name(inputs, self.signature, "inputs")
        tensors: Tensors = {}
        key: tuple[Hashable, ...] = ()
        for name, value in inputs.items():
            if name in self._numeric:
                dtype, dtype_name, field = self._numeric[name]
                if type(value) is not ndarray or value.dtype is not dtype:
                    value = as_dtype(value, dtype_name, field)
                tensor = Tensor(dtype_name, value.shape, value.tobytes())
            else:
                self.signature.check_names(inputs, "inputs")
                tensor = encode_tensor(as_tensor(value, self._specs[name], f"inputs.{name}"))
            tensors[name] = tensor
            key += name, tensor.shape
        layout = self._layouts.get(key) or self._learn(key, tensors, given=True)
        if layout.one_row:
            for name, shape in layout.shapes.items():
                tensors[name].shape = shape
        return tensors, layout

    def encode_select(
        self, select: Mapping[str, Any], layout: Layout
    ) -> tuple[dict[str, SparseTensors], dict[str, Selection]]:
        sent, selections = {}, {}
        for name, value in select.items():
            width = self._width(name, layout)
            rows = (value,) if layout.one_row and type(value) is not Sparse else value
            sent[name], selections[name] = encode_selection(rows, name, layout.rows, width)
        return sent, selections

    def decode(self, request: Request[msgspec.Raw]) -> tuple[Tensors, Layout, dict[str, Selection]]:
        """A stranger's tensors. Only the selected indices are left to check, with their batch."""
        tensors = {}
        key: list[Hashable] = []
        for name, raw in request.inputs.items():
            try:
                tensor = _decode_numbers(raw)
            except (msgspec.DecodeError, UnicodeError):  # text, or something to explain
                self.signature.check_names(request.inputs, "inputs")
                array = decode_tensor(unpack_value(bytes(raw)), f"inputs.{name}")
                tensor = encode_tensor(array)
                key.append("items")  # or as many bytes would pass for them
            tensors[name] = tensor
            key += name, tensor.dtype, tensor.shape, len(tensor.data)
        if (layout := self._layouts.get(seen := tuple(key))) is None:
            layout = self._learn(seen, tensors, given=False)
        select = {}
        if request.select:
            for name, sparse in request.select.items():
                self._width(name, layout)
                select[name] = read_selection(sparse, name, layout.rows)
        if layout.rows > self._most_rows:
            self._check_reply_size(layout.rows, select)
        return tensors, layout, select

    def join(self, parts: Sequence[Part], rows: int) -> dict[str, Array]:
        """A writable batch, from requests with equal `row_shapes`."""
        batch = {}
        for name in self._specs:
            if (first := parts[0][0].get(name)) is None:
                continue
            data = first.data
            step, shape = len(data) // first.shape[0], (rows, *first.shape[1:])
            pieces = [
                tensors[name].data[start * step : end * step] for tensors, start, end in parts
            ]
            if type(data) is bytes:
                batch[name] = ndarray(shape, NUMERIC[first.dtype], bytearray().join(pieces))
            else:
                items = [item for piece in pieces for item in piece]
                batch[name] = np.array(items, object).reshape(shape)
        return batch

    def arrays(self, tensors: Tensors) -> dict[str, Array]:
        """Read-only, in the signature's order."""
        return {n: tensors[n].to_array(f"inputs.{n}") for n in self._specs if n in tensors}

    def _learn(self, key: Hashable, tensors: Tensors, given: bool) -> Layout:
        """given: by a caller, who may leave out the axis of a single row."""
        signature = self.signature
        signature.check_names(tensors, "inputs")
        arrays = self.arrays(tensors)
        with_rows = [name for name in arrays if given and not self._specs[name].whole]
        one_row = bool(with_rows) and all(self._specs[n].fits(arrays[n].shape) for n in with_rows)
        if one_row:
            arrays = arrays | {name: arrays[name][None] for name in with_rows}
        signature.check_shapes(arrays)
        rows = signature.rows_in(arrays)
        joins = rows and not any(self._specs[name].whole for name in arrays)
        row_shapes = tuple(arrays[name].shape[1:] for name in signature.inputs) if joins else None
        if len(self._layouts) >= _MOST_LAYOUTS:
            self._layouts.clear()
        shapes = {name: array.shape for name, array in arrays.items()}
        layout = self._layouts[key] = Layout(rows, row_shapes, one_row, shapes)
        return layout

    def _width(self, name: Any, layout: Layout) -> int:
        if not layout.rows:
            came = ", ".join(f"{input} {shape}" for input, shape in layout.shapes.items())
            raise BadRequest(
                f"select: expected some data, and as many rows of each input; got {came}"
            )
        if name not in self.widths:
            known = ", ".join(map(repr, self.widths))
            raise BadRequest(
                f"select: expected an output of fixed shape ({known}), got {brief(name)}"
            )
        return self.widths[name]

    def _check_reply_size(self, rows: int, select: Mapping[str, Selection]) -> None:
        size = sum(
            select[name].offsets[-1] * spec.row_bytes // self.widths[name]
            if name in select
            else rows * spec.row_bytes
            for name, spec in self.signature.outputs.items()
        )
        if size > MAX_REPLY_BYTES:
            raise TooLarge(
                f"the reply to {rows:,} rows would have {size:,} bytes and the limit is "
                f"{MAX_REPLY_BYTES:,}; send fewer rows at a time, or use select"
            )

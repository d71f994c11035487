"""Tensors in the Open Inference Protocol: as JSON, as bytes, or as gRPC's typed contents."""

import math
import struct
from typing import Any

import numpy as np

from broker.wire.errors import BadRequest, TooLarge, brief
from broker.wire.messages import MAX_ITEMS
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import MAX_AXES, NUMERIC, OBJECTS, Array, dtype_name
from workers.gateway.api.fields import as_numbers, as_text
from workers.gateway.api.outputs import as_json
from workers.gateway.bodies import as_list
from workers.values import as_object, from_json

_DTYPES = {name.upper().replace("FLOAT", "FP"): name for name in NUMERIC}
DATATYPES = {name: theirs for theirs, name in _DTYPES.items()} | dict.fromkeys(OBJECTS, "BYTES")
_LENGTH = struct.Struct("<I")  # before each item of a binary BYTES tensor


def parameters_of(holder: dict[str, Any], field: str) -> dict[str, Any]:
    parameters = holder.get("parameters")
    return {} if parameters is None else as_object(parameters, f"{field}.parameters")


def decode_inputs(tensors: Any, binary: memoryview, signature: Signature) -> dict[str, Array]:
    """From gRPC, a tensor's `data` is a memoryview of its bytes, or a flat array."""
    arrays = {}
    for tensor in as_list(tensors, "inputs"):
        name = as_object(tensor, "inputs[]").get("name")
        if type(name) is not str or name not in signature.accepted or name in arrays:
            names = ", ".join(map(repr, signature.accepted))
            raise BadRequest(f"inputs: expected {names}, once each; got {brief(name)}")
        field, data = f"inputs.{name}", tensor.get("data")
        size = parameters_of(tensor, field).get("binary_data_size")
        if size is not None:
            if type(size) is not int or not 0 <= size <= len(binary):
                raise BadRequest(
                    f"{field}: binary_data_size is {brief(size)}, and {len(binary)} bytes are left"
                )
            data, binary = binary[:size], binary[size:]
        arrays[name] = _decode(tensor, data, signature.accepted[name], field)
    if len(binary):
        raise BadRequest(f"inputs: no binary_data_size claims the last {len(binary)} bytes")
    signature.check_names(arrays, "inputs")
    return arrays


def _decode(tensor: dict[str, Any], data: Any, spec: TensorSpec, field: str) -> Array:
    shape = _shape(tensor.get("shape"), spec, field)
    dtype = _dtype(tensor.get("datatype"), spec, field)
    if isinstance(data, np.ndarray):
        array = data if dtype in OBJECTS else as_numbers(data, dtype, field)
    elif not isinstance(data, memoryview):
        array = _from_json(tensor, dtype, spec, field)
    elif dtype in OBJECTS:
        array = _split(data, field)
    elif len(data) % NUMERIC[dtype].itemsize:
        raise BadRequest(f"{field}: {len(data)} bytes are no whole number of {dtype} values")
    else:
        array = np.frombuffer(data, "u1") != 0 if dtype == "bool" else np.frombuffer(data, dtype)
    if array.size != math.prod(shape):
        raise BadRequest(f"{field}: shape {shape} does not match its {array.size} values")
    if dtype in NUMERIC:
        array = as_numbers(array, spec.dtype, field)
    elif not spec.binary:
        array = np.array([_as_item(item, dtype, field) for item in array.flat], object)
    return array.reshape(shape)


def _shape(shape: Any, spec: TensorSpec, field: str) -> list[int]:
    sizes = as_list(shape, f"{field}.shape")
    are_sizes = len(sizes) <= MAX_AXES and all(type(n) is int and n >= 0 for n in sizes)
    if not are_sizes or math.prod(filter(None, sizes)) >= 2**31:  # no data bounds an empty one
        raise BadRequest(f"{field}.shape: expected the sizes of a tensor, for {spec}")
    if spec.fits(tuple(sizes)) if spec.whole else sizes and spec.fits(tuple(sizes[1:])):
        return sizes
    if spec.whole and sizes == [1] and not spec.shape:  # as clients of Triton send a scalar
        return []
    raise BadRequest(f"{field}.shape: expected {spec}, got {sizes}")


def _dtype(datatype: Any, spec: TensorSpec, field: str) -> str:
    """What the data is sent as. Numbers are converted if nothing is lost by it."""
    if datatype == DATATYPES[spec.dtype]:
        return spec.dtype
    if spec.dtype in NUMERIC and type(datatype) is str and datatype in _DTYPES:
        return _DTYPES[datatype]
    raise BadRequest(f"{field}.datatype: expected {DATATYPES[spec.dtype]}, got {brief(datatype)}")


def _from_json(tensor: dict[str, Any], dtype: str, spec: TensorSpec, field: str) -> Array:
    if (data := tensor.get("data")) is None:
        raise BadRequest(f"{field}.data: expected a list, or else binary_data_size")
    if dtype in OBJECTS:
        is_base64 = parameters_of(tensor, field).get("content_type") == "base64"
        return from_json(data, "bytes" if is_base64 else "str", field)
    array = from_json(data, dtype, field)
    if "float" in dtype and "float" not in spec.dtype:
        exact = from_json(data, spec.dtype, field)
        if (rounded := array != exact).any():
            raise BadRequest(f"{field}: {exact[rounded][0]} does not fit {DATATYPES[dtype]}")
    return array


def _as_item(item: str | bytes, dtype: str, field: str) -> str | bytes:
    if isinstance(item, str):
        return item if dtype == "str" else item.encode()
    return as_text(item, field) if dtype == "str" else item


def _split(data: memoryview, field: str) -> Array:
    items: list[Any] = []
    while len(data):
        end = 4 + _LENGTH.unpack_from(data)[0] if len(data) >= 4 else 4
        if end > len(data):
            raise BadRequest(f"{field}: item {len(items)} runs past the end of its binary data")
        if len(items) == MAX_ITEMS:
            raise TooLarge(f"{field}: expected at most {MAX_ITEMS:,} items")
        items.append(bytes(data[4:end]))
        data = data[end:]
    return np.array(items, object)


def encode_output(name: str, array: Array, binary: bool) -> tuple[dict[str, Any], bytes]:
    """An output's JSON, and its share of the bytes that follow the JSON."""
    dtype = dtype_name(array)
    tensor = {"name": name, "datatype": DATATYPES[dtype], "shape": array.shape}
    if not binary:
        return tensor | _data_as_json(array.ravel(), dtype), b""
    if dtype in OBJECTS:
        items = (item.encode() if dtype == "str" else item for item in array.flat)
        data = b"".join(_LENGTH.pack(len(item)) + item for item in items)
    else:
        data = array.tobytes()
    return tensor | {"parameters": {"binary_data_size": len(data)}}, data


def _data_as_json(items: Array, dtype: str) -> dict[str, Any]:
    if dtype != "bytes":
        return {"data": as_json(items, dtype)}
    try:
        return {"data": [item.decode() for item in items]}
    except UnicodeDecodeError:
        return {"data": as_json(items, dtype), "parameters": {"content_type": "base64"}}

"""The service's methods: each turns its messages to and from the documents that HTTP has."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.json_format import ParseDict

from broker import BadRequest, ModelInfo, Prediction, Unavailable, UnknownModel, UnknownVersion
from broker.wire.errors import brief
from broker.wire.tensors import Array
from workers.gateway.api.kserve_tensors import encode_output
from workers.gateway.api.protocol import Document, InferenceProtocol, InferRequest
from workers.gateway.context import Context
from workers.gateway.memory import compute
from workers.gateway.rpc.messages import MESSAGES

# Where each datatype's typed contents are, and as what. FP16 has none.
_CONTENTS = {
    "BOOL": ("bool_contents", "bool"),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", "int32")),
    "INT64": ("int64_contents", "int64"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", "uint32")),
    "UINT64": ("uint64_contents", "uint64"),
    "FP32": ("fp32_contents", "float32"),
    "FP64": ("fp64_contents", "float64"),
    "BYTES": ("bytes_contents", "object"),
}
_LEAST_SECONDS = 1e-3
_SLICE = 1 << 16  # values: NumPy keeps the GIL as it converts them


@dataclass(frozen=True)
class Method:
    """answer: takes the request, and the seconds to its caller's deadline if there is one.

    request: its message's class. None for one with no fields, which need not be read.
    is_open: it needs no token.
    """

    answer: Callable[[Any, float | None], Awaitable[bytes]]
    request: Any = None
    is_open: bool = False


class Methods:
    def __init__(self, context: Context) -> None:
        self._models, self._protocol = context.models, InferenceProtocol(context)

    def by_name(self) -> dict[str, Method]:
        protocol = self._protocol
        return {
            "ServerLive": Method(_of_server(lambda: {"live": True}, "Live"), is_open=True),
            "ServerReady": Method(_of_server(protocol.server_ready, "Ready"), is_open=True),
            "ServerMetadata": Method(_of_server(protocol.server_metadata, "ServerMetadata")),
            "ModelReady": _of_model(self._model_ready, "Ready"),
            "ModelMetadata": _of_model(protocol.model_metadata, "ModelMetadata"),
            "ModelConfig": _of_model(self._model_config, "ConfigResponse"),
            "ModelStatistics": _of_model(protocol.model_statistics, "StatisticsResponse"),
            "ModelInfer": Method(self._infer, MESSAGES["InferRequest"]),
        }

    async def _model_ready(self, model: str, version: str | None) -> Document:
        try:
            return await self._protocol.model_ready(model, version)
        except (UnknownModel, UnknownVersion, Unavailable):
            return {"ready": False}

    async def _model_config(self, model: str, version: str | None) -> Document:
        return {"config": await self._protocol.model_config(model, version)}

    async def _infer(self, request: Any, seconds: float | None) -> bytes:
        info = await self._models.serving(request.model_name)
        call = await compute(self._read, request, info)
        if seconds is not None:
            call.timeout = min(call.timeout, max(seconds, _LEAST_SECONDS))
        asking = asyncio.create_task(
            self._protocol.infer(info, request.model_version or None, call)
        )
        try:
            prediction = await asyncio.shield(asking)
        except asyncio.CancelledError:
            # The fleet's client keeps the request until it is answered, so it must still count.
            await asyncio.gather(asking, return_exceptions=True)
            raise
        return await compute(_encode_reply, info.name, call, prediction)

    def _read(self, request: Any, info: ModelInfo) -> InferRequest:
        document = {
            "id": request.id,
            "parameters": _as_dict(request.parameters),
            "inputs": _inputs(request),
            "outputs": [
                {"name": output.name, "parameters": _as_dict(output.parameters)}
                for output in request.outputs
            ],
        }
        call = self._protocol.read(document, memoryview(b""), info)
        call.wanted = dict.fromkeys(call.wanted, True)  # Triton's clients read only raw contents
        return call


def _of_server(ask: Callable[[], Document], reply: str) -> Callable[..., Awaitable[bytes]]:
    async def answer(request: None, seconds: float | None) -> bytes:
        return _encode(ask(), reply)

    return answer


def _of_model(ask: Callable[[str, str | None], Awaitable[Document]], reply: str) -> Method:
    async def answer(request: Any, seconds: float | None) -> bytes:
        return _encode(await ask(request.name, request.version or None), reply)

    return Method(answer, MESSAGES["ModelQuestion"])


def _encode(document: Document, kind: str) -> bytes:
    """What only the JSON has, such as a model's labels, is left out."""
    message = ParseDict(document, MESSAGES[kind](), ignore_unknown_fields=True)
    return bytes(message.SerializeToString())


def _as_dict(parameters: Iterable[Any]) -> dict[str, Any]:
    return {entry.key: value for entry in parameters for _, value in entry.value.ListFields()}


def _inputs(request: Any) -> list[Document]:
    tensors, raw = request.inputs, request.raw_input_contents
    if raw and (len(raw) != len(tensors) or any(t.contents.ListFields() for t in tensors)):
        raise BadRequest(
            f"raw_input_contents: expected one for each of the {len(tensors)} inputs, and no typed "
            f"contents beside them; got {len(raw)}"
        )
    data: list[Any] = [memoryview(own) for own in raw] or [*map(_typed_contents, tensors)]
    return [
        {"name": tensor.name, "datatype": tensor.datatype, "shape": [*tensor.shape], "data": own}
        for tensor, own in zip(tensors, data, strict=True)
    ]


def _typed_contents(tensor: Any) -> Array:
    field, dtype = _CONTENTS.get(tensor.datatype, (None, "bool"))
    filled = {descriptor.name: values for descriptor, values in tensor.contents.ListFields()}
    if others := sorted(filled.keys() - {field}):
        raise BadRequest(
            f"inputs: {brief(tensor.name)} is {brief(tensor.datatype)}, so expected "
            f"{field or 'raw_input_contents'}; got {others[0]}"
        )
    values = filled.get(field, ())
    starts = range(0, len(values) or 1, _SLICE)
    return np.concatenate([np.array(values[at : at + _SLICE], dtype) for at in starts])


def _encode_reply(model: str, call: InferRequest, prediction: Prediction) -> bytes:
    reply = MESSAGES["InferResponse"](
        model_name=model, model_version=str(prediction.version), id=call.id
    )
    reply.parameters.add(key="digest").value.string_param = prediction.digest
    for name in call.wanted:
        tensor, data = encode_output(name, prediction[name], binary=True)
        reply.outputs.add(name=name, datatype=tensor["datatype"], shape=tensor["shape"])
        reply.raw_output_contents.append(data)
    return bytes(reply.SerializeToString())

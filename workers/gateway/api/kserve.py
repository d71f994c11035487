"""The Open Inference Protocol (KServe v2) over REST, with Triton's binary tensor extension."""

import asyncio
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from broker import BadRequest, ModelInfo, Prediction, TensorSpec
from broker.client.calls import Priority
from broker.registry.catalog import no_such_version
from broker.wire.errors import brief
from broker.wire.messages import check_version
from broker.wire.tensors import Array
from workers.gateway.answers import answer, encode
from workers.gateway.api.kserve_tensors import (
    DATATYPES,
    decode_inputs,
    encode_output,
    parameters_of,
)
from workers.gateway.api.outputs import ReplySize
from workers.gateway.bodies import WINDOWS, as_list, parse_json, read_body
from workers.gateway.context import Context
from workers.gateway.memory import compute
from workers.values import as_object

JSON_LENGTH = "Inference-Header-Content-Length"
PROBES = ("/v2/health/live", "/v2/health/ready")
_UNSUPPORTED = ("classification", "shared_memory_region")
_WORTH_COMPRESSING = 1 << 16  # bytes


@dataclass(slots=True)
class _Call:
    """wanted: each output to send, and whether in binary."""

    id: str | None
    inputs: dict[str, Array]
    wanted: dict[str, bool]
    timeout: float
    priority: Priority


class KServe:
    def __init__(self, context: Context) -> None:
        self._fleet, self._models, self._settings = context.fleet, context.models, context.settings

    def routes(self) -> list[Route]:
        """Routes are tried in order, so the busiest is first."""
        models = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")
        return [
            *(Route(f"{model}/infer", self.infer, methods=["POST"]) for model in models),
            *(Route(f"{model}/ready", self.model_ready) for model in models),
            *(Route(model, self.model_metadata) for model in models),
            Route(PROBES[0], self.live),
            Route(PROBES[1], self.ready),
            Route("/v2", self.server_metadata),
        ]

    async def live(self, request: Request) -> Response:
        return answer({"live": True})

    async def ready(self, request: Request) -> Response:
        """One model's failure, or one shard's, must not take the gateway out of service."""
        ready = self._models.trouble is None
        return answer({"ready": ready}, 200 if ready else 503)

    async def server_metadata(self, request: Request) -> Response:
        version = metadata.version("plyfleet")
        return answer(
            {"name": "plyfleet", "version": version, "extensions": ["binary_tensor_data"]}
        )

    async def model_ready(self, request: Request) -> Response:
        info = await self._models.serving(request.path_params["model"], afresh=True)
        _check_kept(info, request.path_params.get("version"))
        return answer({"name": info.name, "ready": True})

    async def model_metadata(self, request: Request) -> Response:
        """Looked up afresh, so that a version published just now is listed."""
        info = await self._models.registered(request.path_params["model"], afresh=True)
        _check_kept(info, request.path_params.get("version"))
        return answer(
            {
                "name": info.name,
                "versions": list(map(str, info.versions)),
                "platform": "plyfleet",
                "inputs": [*_described(info.inputs), *_described(info.optional, optional=True)],
                "outputs": _described(info.outputs),
                "labels": {label: str(number) for label, number in info.labels.items()},
            }
        )

    async def infer(self, request: Request) -> Response:
        info = await self._models.serving(request.path_params["model"])
        call = await compute(
            self._read, request, await read_body(request, self._settings.max_body), info
        )
        as_json = [name for name, binary in call.wanted.items() if not binary]
        size = ReplySize(info.outputs, as_json, info.signature.rows_in(call.inputs))
        prediction = await self._fleet.submit(
            info.name,
            call.inputs,
            version=request.path_params.get("version"),
            timeout=call.timeout,
            priority=call.priority,
        )
        size.add(prediction)
        content, headers = await compute(_encode_reply, info.name, call, prediction)
        if len(content) > _WORTH_COMPRESSING and (coding := _coding_asked_for(request)):
            content = await asyncio.to_thread(zlib.compress, content, 1, WINDOWS[coding])
            headers["Content-Encoding"] = coding
        return Response(content, headers=headers)

    def _read(self, request: Request, body: bytes, info: ModelInfo) -> _Call:
        end = _json_length(request, len(body))
        call = as_object(parse_json(body[:end], "the body"), "the body")
        if not isinstance(call.get("id"), str | None):
            raise BadRequest(f"id: expected text, got {brief(call['id'])}")
        refuse_sequences(parameters := parameters_of(call, "request"))
        return _Call(
            call.get("id"),
            decode_inputs(call.get("inputs"), memoryview(body)[end:], info.signature),
            _wanted_outputs(call, info, bool(parameters.get("binary_data_output"))),
            _timeout(parameters.get("timeout"), self._settings.timeout),
            _priority(parameters.get("priority")),
        )


def refuse_sequences(parameters: Mapping[str, Any]) -> None:
    """Its caller counts on state between calls. In Triton, 0 and "" mean no sequence."""
    if parameters.get("sequence_id") not in (None, 0, ""):
        raise BadRequest(
            "sequence_id is not supported: the fleet keeps nothing between requests; make the "
            "state an input and an output of the model"
        )


def _described(specs: Mapping[str, TensorSpec], **more: bool) -> list[dict[str, Any]]:
    """The protocol has no shape for any rank."""
    return [
        {"name": name, "datatype": DATATYPES[spec.dtype], **more}
        | {"shape": spec.shape if spec.whole else [-1, *spec.shape]}
        | ({"shape": [-1], "any_rank": True} if spec.any_rank else {})
        for name, spec in specs.items()
    ]


def _check_kept(info: ModelInfo, version: str | None) -> None:
    wanted = check_version(version)
    if not (wanted in (None, *info.versions, *info.labels) or "~" in str(wanted)):
        raise no_such_version(wanted, info.versions, info.labels)


def _json_length(request: Request, size: int) -> int:
    text = request.headers.get(JSON_LENGTH)
    if text is None:
        return size
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text) <= size):
        raise BadRequest(f"{JSON_LENGTH}: expected up to {size}, got {brief(text)}")
    return int(text)


def _wanted_outputs(call: dict[str, Any], info: ModelInfo, binary: bool) -> dict[str, bool]:
    wanted = {}
    for output in [] if call.get("outputs") is None else as_list(call["outputs"], "outputs"):
        name = as_object(output, "outputs[]").get("name")
        if type(name) is not str or name not in info.outputs:
            names = ", ".join(map(repr, info.outputs))
            raise BadRequest(f"outputs: expected some of {names}; got {brief(name)}")
        parameters = parameters_of(output, f"outputs.{name}")
        if asked := [feature for feature in _UNSUPPORTED if parameters.get(feature)]:
            raise BadRequest(f"outputs.{name}: {asked[0]} is not supported")
        wanted[name] = bool(parameters.get("binary_data", binary))
    return wanted or dict.fromkeys(info.outputs, binary)


def _timeout(microseconds: Any, longest: float) -> float:
    if microseconds is not None and (type(microseconds) is not int or microseconds < 0):
        raise BadRequest(f"parameters.timeout: expected microseconds, got {brief(microseconds)}")
    return min(microseconds, longest * 1e6) / 1e6 if microseconds else longest


def _priority(level: Any) -> Priority:
    """In Triton, 0 is the default and 1 the highest."""
    if level is not None and (type(level) is not int or level < 0):
        raise BadRequest(f"parameters.priority: expected 0, 1 or more, got {brief(level)}")
    return "low" if level and level > 1 else "normal"


def _encode_reply(model: str, call: _Call, prediction: Prediction) -> tuple[bytes, dict[str, str]]:
    id, wanted = call.id, call.wanted
    outputs = [encode_output(name, prediction[name], binary) for name, binary in wanted.items()]
    reply = {
        "model_name": model,
        "model_version": str(prediction.version),
        "parameters": {"digest": prediction.digest},
        "outputs": [tensor for tensor, _ in outputs],
    }
    text = encode(reply if id is None else {"id": id, **reply})
    if not any(wanted.values()):
        return text, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(text))}
    return b"".join([text, *(data for _, data in outputs)]), headers


def _coding_asked_for(request: Request) -> str | None:
    """Only a client that names one coding alone wants it: most list several by habit."""
    coding = request.headers.get("accept-encoding")
    return coding if coding in WINDOWS else None

"""The Open Inference Protocol (KServe v2) over REST, with Triton's binary tensor extension."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from broker import BadRequest, ModelInfo, Prediction
from broker.wire.errors import brief
from workers.gateway.answers import answer, encode
from workers.gateway.api.kserve_tensors import encode_output
from workers.gateway.api.protocol import Document, InferenceProtocol, InferRequest
from workers.gateway.bodies import WINDOWS, parse_json, read_body
from workers.gateway.context import Context
from workers.gateway.memory import compute
from workers.values import as_object

JSON_LENGTH = "Inference-Header-Content-Length"
PROBES = ("/v2/health/live", "/v2/health/ready")
_WORTH_COMPRESSING = 1 << 16  # bytes


class KServe:
    def __init__(self, context: Context) -> None:
        self._models, self._settings = context.models, context.settings
        self._protocol = InferenceProtocol(context)

    def routes(self) -> list[Route]:
        """Routes are tried in order, so the busiest is first."""
        models = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")
        questions = {
            "/ready": self._protocol.model_ready,
            "/config": self._protocol.model_config,
            "/stats": self._protocol.model_statistics,
            "": self._protocol.model_metadata,
        }
        return [
            *(Route(f"{model}/infer", self.infer, methods=["POST"]) for model in models),
            Route("/v2/models/stats", self.all_statistics),
            *(Route(m + end, _endpoint(ask)) for end, ask in questions.items() for m in models),
            Route(PROBES[0], self.live),
            Route(PROBES[1], self.ready),
            Route("/v2", self.server_metadata),
        ]

    async def live(self, request: Request) -> Response:
        return answer({"live": True})

    async def ready(self, request: Request) -> Response:
        document = self._protocol.server_ready()
        return answer(document, 200 if document["ready"] else 503)

    async def server_metadata(self, request: Request) -> Response:
        return answer(self._protocol.server_metadata())

    async def all_statistics(self, request: Request) -> Response:
        """A model that is called `stats` keeps the route of its metadata."""
        if "stats" in await self._models.names(["stats"]):
            return answer(await self._protocol.model_metadata("stats"))
        return answer(await self._protocol.model_statistics())

    async def infer(self, request: Request) -> Response:
        info = await self._models.serving(request.path_params["model"])
        call = await compute(
            self._read, request, await read_body(request, self._settings.max_body), info
        )
        prediction = await self._protocol.infer(info, request.path_params.get("version"), call)
        content, headers = await compute(_encode_reply, info.name, call, prediction)
        if len(content) > _WORTH_COMPRESSING and (coding := _coding_asked_for(request)):
            content = await asyncio.to_thread(zlib.compress, content, 1, WINDOWS[coding])
            headers["Content-Encoding"] = coding
        return Response(content, headers=headers)

    def _read(self, request: Request, body: bytes, info: ModelInfo) -> InferRequest:
        end = _json_length(request, len(body))
        document = as_object(parse_json(body[:end], "the body"), "the body")
        return self._protocol.read(document, memoryview(body)[end:], info)


def _endpoint(ask: Callable[..., Awaitable[Document]]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        return answer(await ask(**request.path_params))

    return endpoint


def _json_length(request: Request, size: int) -> int:
    text = request.headers.get(JSON_LENGTH)
    if text is None:
        return size
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text) <= size):
        raise BadRequest(f"{JSON_LENGTH}: expected up to {size}, got {brief(text)}")
    return int(text)


def _encode_reply(
    model: str, call: InferRequest, prediction: Prediction
) -> tuple[bytes, dict[str, str]]:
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

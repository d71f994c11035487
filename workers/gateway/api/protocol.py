"""The Open Inference Protocol's calls, for HTTP and gRPC alike. Documents are in its JSON form."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from broker import BadRequest, ModelInfo, Prediction
from broker.client.calls import Priority
from broker.registry.catalog import no_such_version
from broker.wire.errors import brief
from broker.wire.messages import check_version
from broker.wire.tensors import Array
from workers.gateway.api import descriptions, statistics
from workers.gateway.api.kserve_tensors import decode_inputs, parameters_of
from workers.gateway.api.outputs import ReplySize
from workers.gateway.bodies import as_list
from workers.gateway.context import Context
from workers.values import as_object

Document = dict[str, Any]

_EXTENSIONS = ["binary_tensor_data", "model_configuration", "statistics"]
_UNSUPPORTED = ("classification", "shared_memory_region")


@dataclass(slots=True)
class InferRequest:
    """wanted: each output to send, and whether in binary."""

    id: str | None
    inputs: dict[str, Array]
    wanted: dict[str, bool]
    timeout: float
    priority: Priority


class InferenceProtocol:
    """Models are looked up afresh, except to infer, so a version published just now is known."""

    def __init__(self, context: Context) -> None:
        self._context, self._models, self._settings = context, context.models, context.settings

    def server_ready(self) -> Document:
        """One model's failure, or one shard's, must not take the gateway out of service."""
        return {"ready": self._models.trouble is None}

    def server_metadata(self) -> Document:
        version = metadata.version("plyfleet")
        return {"name": "plyfleet", "version": version, "extensions": _EXTENSIONS}

    async def model_ready(self, model: str, version: str | None = None) -> Document:
        _number_of(await self._models.serving(model, afresh=True), version)
        return {"name": model, "ready": True}

    async def model_metadata(self, model: str, version: str | None = None) -> Document:
        _number_of(info := await self._models.registered(model, afresh=True), version)
        return descriptions.metadata(info)

    async def model_config(self, model: str, version: str | None = None) -> Document:
        _number_of(info := await self._models.registered(model, afresh=True), version)
        return descriptions.configuration(info, self._settings.max_body)

    async def model_statistics(
        self, model: str | None = None, version: str | None = None
    ) -> Document:
        """Of one version, of all of a model's, or of every model's."""
        if model:
            infos = [await self._models.registered(model, afresh=True)]
        else:
            infos = [e for e in (await self._models.entries()).values() if isinstance(e, ModelInfo)]
        number = _number_of(infos[0], version) if model else None
        infos = await asyncio.gather(*(statistics.up_to_date(self._context, i) for i in infos))
        return {"model_stats": [e for info in infos for e in statistics.by_version(info, number)]}

    def read(self, document: Document, binary: memoryview, info: ModelInfo) -> InferRequest:
        """binary: the bytes that follow the JSON."""
        if not isinstance(document.get("id"), str | None):
            raise BadRequest(f"id: expected text, got {brief(document['id'])}")
        refuse_sequences(parameters := parameters_of(document, "request"))
        return InferRequest(
            document.get("id"),
            decode_inputs(document.get("inputs"), binary, info.signature),
            _wanted_outputs(document, info, bool(parameters.get("binary_data_output"))),
            _timeout(parameters.get("timeout"), self._settings.timeout),
            _priority(parameters.get("priority")),
        )

    async def infer(self, info: ModelInfo, version: str | None, call: InferRequest) -> Prediction:
        as_json = [name for name, binary in call.wanted.items() if not binary]
        size = ReplySize(info.outputs, as_json, info.signature.rows_in(call.inputs))
        prediction = await self._context.fleet.submit(
            info.name, call.inputs, version=version, timeout=call.timeout, priority=call.priority
        )
        size.add(prediction)
        return prediction


def refuse_sequences(parameters: Mapping[str, Any]) -> None:
    """Its caller counts on state between calls. In Triton, 0 and "" mean no sequence."""
    if parameters.get("sequence_id") not in (None, 0, ""):
        raise BadRequest(
            "sequence_id is not supported: the fleet keeps nothing between requests; make the "
            "state an input and an output of the model"
        )


def _number_of(info: ModelInfo, version: str | None) -> int | None:
    """Of the version that is named, which must be kept."""
    wanted = check_version(version)
    if isinstance(wanted, str) and "~" in wanted:
        older = sorted(number for number in info.versions if number <= info.labels["current"])
        return older[max(0, len(older) - 1 - int(wanted.partition("~")[2]))]
    if wanted not in (None, *info.versions, *info.labels):
        raise no_such_version(wanted, info.versions, info.labels)
    return info.labels[wanted] if isinstance(wanted, str) else wanted


def _wanted_outputs(call: Document, info: ModelInfo, binary: bool) -> dict[str, bool]:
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

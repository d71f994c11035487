"""The OpenAPI document, made from the live signatures, with a request that works for each model."""

import math
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np

from broker import ModelInfo, TensorSpec
from broker.connection.transport import Transport
from broker.registry.presence import not_served
from broker.wire.tensors import OBJECTS
from workers.gateway.api import schemas
from workers.gateway.api.kserve_tensors import DATATYPES
from workers.gateway.api.schemas import TEXT, Schema, list_of, record
from workers.gateway.model_cache import Entry
from workers.models.samples import registered_sample
from workers.values import from_json, to_json

_JSON = "application/json"
_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")
_VARYING_LENGTH = 8
_MAX_VALUES = 1 << 20
_FILLERS = {"str": "Hello, world", "bytes": "SGVsbG8=", "bool": False}


def describe_api(transport: Transport, entries: Mapping[str, Entry], secured: bool) -> Schema:
    models = [entry for entry in entries.values() if isinstance(entry, ModelInfo)]
    rows = ((info, _sample_row(transport, info)) for info in models)
    samples = {info.name: _sample_requests(info, row) for info, row in rows if row}
    return {
        "openapi": "3.1.0",
        "info": {"title": "plyfleet", "version": metadata.version("plyfleet")},
        "tags": [{"name": name, "description": _summary(entry)} for name, entry in entries.items()],
        "paths": {
            **{f"/v2/models/{info.name}/infer": _infer(info, samples) for info in models},
            **_several(models, samples),
            **_for_any_model([info.name for info in models]),
        },
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if secured else [],
    }


def _summary(entry: Entry) -> str:
    if not isinstance(entry, ModelInfo):
        return str(entry)
    sides = (("takes", entry.inputs), ("may take", entry.optional), ("gives", entry.outputs))
    lines = [f"{verb} {name}: {spec}" for verb, specs in sides for name, spec in specs.items()]
    labels = ", ".join(f"{label} {number}" for label, number in entry.labels.items())
    trouble = [] if entry.workers else [str(not_served(entry.name, entry.members))]
    return "\n".join([*lines, f"versions: {labels}", *trouble])


def _operation(summary: str, reply: Schema, status: str = "200", **more: Any) -> Schema:
    failure = {"description": "Why it failed", "content": {_JSON: {"schema": {"type": "object"}}}}
    binary: Schema = {"application/octet-stream": {}} if reply is schemas.INFER_REPLY else {}
    success = {"description": "Success", "content": {_JSON: {"schema": reply}, **binary}}
    return {"summary": summary, "responses": {status: success, "default": failure}, **more}


def _body(schema: Schema, route: str, samples: Mapping[str, Any], **others: Schema) -> Schema:
    examples = {model: {"value": bodies[route]} for model, bodies in samples.items()}
    content = {kind: {"schema": other} for kind, other in others.items()}
    return {
        "required": True,
        "content": {_JSON: {"schema": schema, "examples": examples}, **content},
    }


def _infer(info: ModelInfo, samples: Mapping[str, Any]) -> Schema:
    tensors = [
        schemas.tensor({"const": name}, {"const": DATATYPES[spec.dtype]}, _item(spec))
        for name, spec in info.signature.accepted.items()
    ]
    request = schemas.infer_request({"anyOf": tensors}, {"enum": list(info.outputs)})
    body = _body(request, "infer", {n: bodies for n, bodies in samples.items() if n == info.name})
    summary = f"Run {info.name}, in the Open Inference Protocol"
    return {"post": _operation(summary, schemas.INFER_REPLY, tags=[info.name], requestBody=body)}


def _item(spec: TensorSpec) -> Schema:
    if spec.dtype in OBJECTS:
        return {"anyOf": [TEXT, record({"b64": TEXT})]} if spec.binary else TEXT
    if "float" in spec.dtype:
        return {"anyOf": [{"type": "number"}, {"enum": [None, "Infinity", "-Infinity"]}]}
    return {"type": "boolean" if spec.dtype == "bool" else "integer"}


def _row(spec: TensorSpec) -> Schema:
    schema = {} if spec.any_rank else _item(spec)
    for _ in spec.shape:
        schema = list_of(schema)
    return schema | {"description": f"{'All' if spec.whole else 'One row'} of {spec}"}


def _several(models: list[ModelInfo], samples: Mapping[str, Any]) -> Schema:
    chosen = {"model": TEXT | {"description": "Names with commas between; absent for all"}}
    inputs = {name: _row(s) for info in models for name, s in info.signature.accepted.items()}
    routes = {
        "predict": ("Run several models on one row", inputs),
        "batch_predict": ("Run several models on a table", {"dataset": schemas.SPLIT}),
    }
    paths = {}
    for route, (summary, fields) in routes.items():
        form = record({}, dict.fromkeys(fields, TEXT) | chosen)
        body = _body(record({}, fields | chosen), route, samples, **dict.fromkeys(_FORMS, form))
        more = {"requestBody": body, "parameters": schemas.CALL_OPTIONS}
        paths[f"/{route}"] = {"post": _operation(summary, schemas.OUTCOMES, "200", **more)}
    return paths


def _for_any_model(names: list[str]) -> Schema:
    model = _in_path("model", names[:1])
    one, versioned = "/v2/models/{model}", "/v2/models/{model}/versions/{version}"
    paths: Schema = {
        "/": {"get": _operation("The models' names", schemas.HOME)},
        "/v2": {"get": _operation("The server's metadata", schemas.SERVER)},
        "/v2/health/live": {"get": _operation("Whether the gateway runs", {}, security=[])},
        "/v2/health/ready": {"get": _operation("Whether it reaches Redis", {}, security=[])},
    }
    infer = _body(schemas.infer_request(schemas.tensor(TEXT, TEXT, {}), TEXT), "infer", {})
    for root, parameters in (
        (one, [model]),
        (versioned, [model, _in_path("version", ["current"])]),
    ):
        for suffix, method, operation in (
            ("", "get", _operation("A model's signature and versions", schemas.METADATA)),
            ("/ready", "get", _operation("Whether a worker serves the model", {})),
            ("/infer", "post", _operation("Run a model", schemas.INFER_REPLY, requestBody=infer)),
        ):
            paths[root + suffix] = {method: operation | {"parameters": parameters}}
    episode = _body(schemas.EPISODE, "", {}, **{"application/msgpack": schemas.EPISODE})
    push = _operation("Hand a finished game to the model's trainer", record({"id": TEXT}), "202")
    paths["/episodes/{model}"] = {"post": push | {"parameters": [model], "requestBody": episode}}
    return paths


def _in_path(name: str, examples: list[str]) -> Schema:
    return {"name": name, "in": "path", "required": True, "schema": TEXT | {"examples": examples}}


def _sample_row(transport: Transport, info: ModelInfo) -> dict[str, Any] | None:
    """One row of each input, or all of a whole one, as JSON values; None if too large to show."""
    if declared := registered_sample(transport, info.name):
        return {
            name: to_json(from_json(declared[name], spec.dtype, name), spec.dtype)
            for name, spec in info.inputs.items()
        }
    if sum(math.prod(_shape(spec)) for spec in info.inputs.values()) > _MAX_VALUES:
        return None
    return {
        name: np.full(_shape(spec), _FILLERS.get(spec.dtype, 0)).tolist()
        for name, spec in info.inputs.items()
    }


def _shape(spec: TensorSpec) -> list[int]:
    return [_VARYING_LENGTH if size == -1 else size for size in spec.shape]


def _sample_requests(info: ModelInfo, row: dict[str, Any]) -> dict[str, Any]:
    """The row as a body for each of the routes that run a model."""
    return {
        "infer": {"inputs": [_tensor(name, spec, row[name]) for name, spec in info.inputs.items()]},
        "predict": {"model": info.name, **row},
        "batch_predict": {
            "model": info.name,
            "dataset": {"columns": list(row), "data": [list(row.values())]},
        },
    }


def _tensor(name: str, spec: TensorSpec, value: Any) -> dict[str, Any]:
    rows = np.array(value if spec.whole else [value], object)
    tensor = {"name": name, "datatype": DATATYPES[spec.dtype], "shape": rows.shape}
    coding = {"parameters": {"content_type": "base64"}} if spec.dtype == "bytes" else {}
    return {**tensor, **coding, "data": rows.ravel().tolist()}

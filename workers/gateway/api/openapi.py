"""The OpenAPI document, made from the live signatures, with a request that works for each model."""

from collections.abc import Mapping
from importlib import metadata
from typing import Any

from broker import ModelInfo, TensorSpec
from broker.registry.presence import not_served
from broker.wire.tensors import OBJECTS
from workers.gateway.api import schemas
from workers.gateway.api.kserve_tensors import DATATYPES
from workers.gateway.api.sample_requests import sample_requests
from workers.gateway.api.schemas import TEXT, Schema, list_of, record
from workers.gateway.context import Context
from workers.gateway.model_cache import Entry

_JSON = "application/json"
_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")

Samples = Mapping[str, Mapping[str, Any]]
"""Bodies, by model and route."""


def describe_api(context: Context, entries: Mapping[str, Entry]) -> Schema:
    models = [entry for entry in entries.values() if isinstance(entry, ModelInfo)]
    transport, settings = context.transport, context.settings
    samples = {info.name: sample_requests(transport, info, settings.max_body) for info in models}
    learners = [info.name for info in models if info.game or info.algorithm]
    return {
        "openapi": "3.1.0",
        "info": {"title": "plyfleet", "version": metadata.version("plyfleet")},
        "tags": [{"name": name, "description": _summary(entry)} for name, entry in entries.items()],
        "paths": {
            **{f"/v2/models/{info.name}/infer": _infer(info, samples) for info in models},
            **_several(models, samples),
            **{f"/episodes/{n}": _episodes({n: samples[n]}, tags=[n]) for n in learners},
            **_about_the_gateway(),
            **_for_any_model(models, samples),
        },
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if settings.token else [],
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


def _body(schema: Schema, route: str, samples: Samples, **others: Schema) -> Schema:
    examples = {
        name: {"value": bodies[route]} for name, bodies in samples.items() if route in bodies
    }
    content = {kind: {"schema": other} for kind, other in others.items()}
    return {
        "required": True,
        "content": {_JSON: {"schema": schema, "examples": examples}, **content},
    }


def _infer(info: ModelInfo, samples: Samples) -> Schema:
    tensors = [
        schemas.tensor({"const": name}, {"const": DATATYPES[spec.dtype]}, _item(spec))
        for name, spec in info.signature.accepted.items()
    ]
    request = schemas.infer_request({"anyOf": tensors}, {"enum": list(info.outputs)})
    body = _body(request, "infer", {info.name: samples[info.name]})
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


def _several(models: list[ModelInfo], samples: Samples) -> Schema:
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


def _episodes(samples: Samples, **more: Any) -> Schema:
    body = _body(schemas.EPISODE, "episodes", samples, **{"application/msgpack": schemas.EPISODE})
    summary = "Hand a finished game to the model's trainer"
    return {"post": _operation(summary, record({"id": TEXT}), "202", requestBody=body, **more)}


def _about_the_gateway() -> Schema:
    return {
        "/": {"get": _operation("The models' names", schemas.HOME)},
        "/v2": {"get": _operation("The server's metadata", schemas.SERVER)},
        "/v2/models/stats": {"get": _operation("Every model's statistics", schemas.STATISTICS)},
        "/v2/health/live": {"get": _operation("Whether the gateway runs", {}, security=[])},
        "/v2/health/ready": {"get": _operation("Whether it reaches Redis", {}, security=[])},
    }


def _for_any_model(models: list[ModelInfo], samples: Samples) -> Schema:
    """A path's sample and its body's are of one model, which a worker serves if any does."""
    served = sorted(models, key=lambda info: (not info.workers, not samples[info.name]))
    chosen = {info.name: samples[info.name] for info in served[:1]}
    model, paths = _in_path("model", list(chosen)), {}
    one, versioned = "/v2/models/{model}", "/v2/models/{model}/versions/{version}"
    infer = _body(schemas.infer_request(schemas.tensor(TEXT, TEXT, {}), TEXT), "infer", chosen)
    for root, parameters in (
        (one, [model]),
        (versioned, [model, _in_path("version", ["current"])]),
    ):
        for suffix, method, operation in (
            ("", "get", _operation("A model's signature and versions", schemas.METADATA)),
            ("/ready", "get", _operation("Whether a worker serves the model", {})),
            ("/config", "get", _operation("A model's configuration", schemas.CONFIGURATION)),
            ("/stats", "get", _operation("What live workers have done", schemas.STATISTICS)),
            ("/infer", "post", _operation("Run a model", schemas.INFER_REPLY, requestBody=infer)),
        ):
            paths[root + suffix] = {method: operation | {"parameters": parameters}}
    takers = [name for name in samples if "episodes" in samples[name]][:1]
    episodes = _episodes({n: samples[n] for n in takers}, parameters=[_in_path("model", takers)])
    return paths | {"/episodes/{model}": episodes}


def _in_path(name: str, examples: list[str]) -> Schema:
    return {"name": name, "in": "path", "required": True, "schema": TEXT | {"examples": examples}}

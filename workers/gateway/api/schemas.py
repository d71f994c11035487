"""JSON Schemas of the messages that are the same for every model."""

from typing import Any

Schema = dict[str, Any]


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def record(required: Schema, optional: Schema | None = None) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


TEXT: Schema = {"type": "string"}
_COUNT: Schema = {"type": "integer", "minimum": 0}
_FLAG: Schema = {"type": "boolean"}


def tensor(name: Schema, datatype: Schema, item: Schema) -> Schema:
    return record(
        {"name": name, "datatype": datatype, "shape": list_of(_COUNT)},
        {"data": list_of(item), "parameters": {"type": "object"}},
    )


def infer_request(input: Schema, output_name: Schema) -> Schema:
    output = record({"name": output_name}, {"parameters": record({}, {"binary_data": _FLAG})})
    parameters = {"binary_data_output": _FLAG, "priority": _COUNT, "timeout": _COUNT}
    return record(
        {"inputs": list_of(input)},
        {"id": TEXT, "outputs": list_of(output), "parameters": record({}, parameters)},
    )


INFER_REPLY = record(
    {"model_name": TEXT, "model_version": TEXT, "outputs": list_of(tensor(TEXT, TEXT, {}))},
    {"id": TEXT, "parameters": record({"digest": TEXT})},
)
_SPECS = list_of(
    record(
        {"name": TEXT, "datatype": TEXT, "shape": list_of({"type": "integer"})},
        {"optional": _FLAG, "any_rank": _FLAG},
    )
)
METADATA = record(
    {
        "name": TEXT,
        "versions": list_of(TEXT),
        "platform": TEXT,
        "inputs": _SPECS,
        "outputs": _SPECS,
    },
    {"labels": {"type": "object", "additionalProperties": TEXT}},
)
_TENSORS = list_of(record({"name": TEXT, "data_type": TEXT, "dims": list_of({"type": "integer"})}))
CONFIGURATION = record(
    {
        "name": TEXT,
        "platform": TEXT,
        "max_batch_size": _COUNT,
        "input": _TENSORS,
        "output": _TENSORS,
    }
)
_COUNTS = dict.fromkeys(("last_inference", "inference_count", "execution_count"), _COUNT)
_WORK = record({"name": TEXT, "version": TEXT, **_COUNTS, "inference_stats": {"type": "object"}})
STATISTICS = record({"model_stats": list_of(_WORK)})
SERVER = record({"name": TEXT, "version": TEXT, "extensions": list_of(TEXT)})
HOME = record({"message": TEXT, "models": list_of(TEXT)})
SPLIT = record({"columns": list_of(TEXT), "data": list_of(list_of({}))}, {"index": list_of({})})
OUTCOMES = {
    "type": "object",
    "additionalProperties": {
        "oneOf": [
            record({"status": {"const": "success"}, "version": {}, "predictions": record({})}),
            record({"status": {"const": "failed"}, "error": TEXT, "code": TEXT}),
        ]
    },
}
_FOR_EACH_STEP = {"anyOf": [list_of(list_of({})), record({"rows": list_of(list_of({}))})]}
EPISODE = record(
    {
        "observations": {"type": ["array", "object"]},
        "actions": list_of(_COUNT),
        "returns": list_of({"type": "number"}),
    },
    {
        "id": TEXT,
        "policies": _FOR_EACH_STEP,
        "legal": _FOR_EACH_STEP,
        "version": _COUNT,
        "extras": {"type": "object"},
        "dtypes": {"type": "object"},
    },
)
CALL_OPTIONS = [
    {"name": name, "in": "query", "description": description, "schema": schema}
    for name, description, schema in (
        ("version", "A number, a label or current~N", TEXT),
        ("timeout", "Seconds, up to the gateway's own", {"type": "number", "exclusiveMinimum": 0}),
        ("priority", "Low waits for all others", {"enum": ["normal", "low"]}),
    )
]

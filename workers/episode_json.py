"""An episode to and from parsed JSON, for the gateway and `plyfleet episodes`.

The fields are `broker.Episode`'s, and `id`. Two additions leave nothing to be guessed:

    dtypes             {"observations": {name: dtype}, "extras": {name: dtype}}
    policies, legal    {"rows": the list for each step}, where lists could be read as dense
"""

import re
from collections.abc import Mapping
from dataclasses import fields
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from broker.wire.convert import as_array, as_sparse
from broker.wire.episodes import CheckedEpisode, Episode, sparse_policies
from broker.wire.errors import BadRequest, brief
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import NUMERIC, Array, Sparse, dtype_name
from workers.values import as_object, from_json, to_json

_LONG_INTEGER = re.compile(rb"(?<![\d.])-?\d{19,}(?![\d.e])")


def as_episode(checked: CheckedEpisode) -> Episode:
    return Episode(*(getattr(checked, part.name) for part in fields(Episode)))


def to_document(episode: CheckedEpisode, signature: Signature) -> dict[str, Any]:
    policy = signature.outputs[name] if (name := signature.policy_output) else None
    document: dict[str, Any] = {"id": episode.id, "version": episode.version}
    document |= {"actions": episode.actions.tolist(), "returns": _spelt(episode.returns)}
    if policies := episode.policies:
        pairs = zip(
            _rows(policies, policies.indices), _rows(policies, policies.values), strict=True
        )
        rows = list(map(list, pairs))
        looks_dense = policy and len(policy.shape) == 2 and policy.shape[0] == 2
        document["policies"] = {"rows": rows} if looks_dense else rows
    if legal := episode.legal:
        rows = _rows(legal, legal.indices)
        width = (policy and policy.size) or legal.indices.max() + 1
        document["legal"] = {"rows": rows} if width <= 2 else rows
    groups = {"observations": episode.observations, "extras": episode.extras}
    groups = {field: arrays for field, arrays in groups.items() if arrays}
    for field, arrays in groups.items():
        document[field] = {name: _spelt(array) for name, array in arrays.items()}
    document["dtypes"] = {f: {n: dtype_name(a) for n, a in g.items()} for f, g in groups.items()}
    return {field: value for field, value in document.items() if value is not None}


def from_document(document: Mapping[str, Any], signature: Signature) -> Episode:
    """`encode_episode` then checks it against the model."""
    given = {name: value for name, value in document.items() if value is not None}
    if missing := [name for name in ("observations", "actions", "returns") if name not in given]:
        raise BadRequest(f"an episode needs {' and '.join(missing)}")
    extras, dtypes = as_object(given.get("extras", {}), "extras"), _dtypes(given, "extras")
    policies, legal = (_per_step(given, name) for name in ("policies", "legal"))
    return Episode(
        _observations(given["observations"], signature),
        _only_numbers(given["actions"], "actions"),
        _only_numbers(given["returns"], "returns"),
        sparse_policies(policies) if type(given.get("policies")) is dict else policies,
        as_sparse(legal, "legal") if type(given.get("legal")) is dict else legal,
        given.get("version"),
        {n: _extra(extra, dtypes.get(n), f"extras[{brief(n)}]") for n, extra in extras.items()},
    )


def inputs_of(document: Mapping[str, Any]) -> dict[str, TensorSpec]:
    """Those of the model that it was exported from; none if it has no `dtypes`."""
    inputs = {}
    for name, dtype in _dtypes(document, "observations").items():
        observed = as_object(document.get("observations"), "observations").get(name)
        shape = from_json(observed, TensorSpec(dtype).dtype, f"observations.{name}").shape
        inputs[name] = TensorSpec(dtype, shape[1:])
    return inputs


def _spelt(array: Any) -> Any:
    return to_json(array, dtype_name(array))


def _rows(sparse: Sparse, flat: Array | None) -> list[list[Any]]:
    items, ends = _spelt(flat), sparse.offsets.tolist()
    return [items[start:end] for start, end in pairwise(ends)]


def _dtypes(document: Mapping[str, Any], field: str) -> dict[str, Any]:
    groups = as_object(document.get("dtypes") or {}, "dtypes")
    return as_object(groups.get(field) or {}, f"dtypes.{field}")


def _per_step(given: Mapping[str, Any], field: str) -> Any:
    if (value := given.get(field)) is None:
        return None
    is_rows = type(value) is dict and value.keys() == {"rows"}
    return _only_numbers(value["rows"] if is_rows else value, field)


def _observations(value: Any, signature: Signature) -> dict[str, Any]:
    if len(signature.inputs) == 1 and not isinstance(value, dict):
        value = dict.fromkeys(signature.inputs, value)
    signature.check_names(as_object(value, "observations"), "observations")
    return {
        name: from_json(value[name], spec.dtype, f"observations.{name}")
        for name, spec in signature.accepted.items()
        if name in value
    }


def _only_numbers(value: Any, field: str) -> Any:
    """Checked before NumPy sees it, which would pad every number to the longest text in it."""
    try:
        text = msgspec.json.encode(value)
    except (TypeError, ValueError, RecursionError):
        text = b"{"
    if b'"' in text or b"{" in text or b"null" in text or _has_long_integer(text):
        raise BadRequest(f"{field}: expected only finite numbers of 64 bits, and lists of them")
    return value


def _has_long_integer(text: bytes) -> bool:
    return any(not -(2**63) <= int(digits[:30]) < 2**64 for digits in _LONG_INTEGER.findall(text))


def _extra(value: Any, dtype: Any, field: str) -> Array:
    if dtype is not None:
        if type(dtype) is not str or dtype not in NUMERIC:
            raise BadRequest(f"dtypes: expected a dtype of numbers for {field}, got {brief(dtype)}")
        return from_json(value, dtype, field)
    # NumPy's own choice may be a float that rounds the integers.
    array = as_array(_only_numbers(value, field), field)
    if array.dtype.kind == "f" and np.any(array.astype(object) != np.array(value, object)):
        raise BadRequest(f"{field}: it has a large integer that does not fit beside the others")
    return array

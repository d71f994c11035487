"""An episode: as callers write it, as it travels, and as the trainer gets it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from broker.wire.convert import as_array, as_dtype, as_inputs, as_sparse
from broker.wire.errors import BadRequest, brief
from broker.wire.messages import WIRE_FORMAT, decode_inputs, pack, unpack
from broker.wire.signature import Signature, TensorSpec, check_finite
from broker.wire.tensors import (
    NUMERIC,
    Array,
    Sparse,
    check_indices,
    check_sparse,
    decode_sparse,
    decode_tensor,
    encode_sparse,
    encode_tensor,
)


@dataclass(frozen=True, eq=False)
class Episode:
    """One game, a row for each step. Actions and indices are flat, in C order.

    observations: (steps, ...), or a dict of those by input name.
    actions: (steps,).
    returns: (steps,), the outcome as the side to move at that step sees it.
    policies: (steps, *policy shape), or an (indices, probabilities) pair for each step.
    legal: a mask of shape (steps, *policy shape), or a list of indices for each step.
    version: the version that played.
    extras: named arrays, for a training algorithm that wants them.
    """

    observations: Any
    actions: Any
    returns: Any
    policies: Any = None
    legal: Any = None
    version: int | None = None
    extras: Mapping[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class CheckedEpisode:
    """An episode that fits its model: int32 actions, float32 returns and probabilities."""

    id: str
    observations: dict[str, Array]
    actions: Array
    returns: Array
    policies: Sparse | None
    legal: Sparse | None
    version: int | None
    extras: dict[str, Array]


def encode_episode(id: str, episode: Episode, signature: Signature) -> bytes:
    if not isinstance(episode, Episode):
        raise BadRequest(f"expected a broker.Episode, got {brief(episode)}")
    policy, extras = _policy_spec(signature), episode.extras or {}
    checked = _check(
        CheckedEpisode(
            id,
            as_inputs(episode.observations, signature, "observations"),
            as_dtype(episode.actions, "int64", "actions"),
            as_array(episode.returns, "returns"),
            None if episode.policies is None else _as_policies(episode.policies, policy),
            None if episode.legal is None else _as_legal(episode.legal, policy),
            int(episode.version) if isinstance(episode.version, np.integer) else episode.version,
            {name: as_array(extra, f"extras.{name}") for name, extra in extras.items()},
        ),
        signature,
    )
    message = {
        "v": WIRE_FORMAT,
        "id": id,
        "observations": {name: encode_tensor(a) for name, a in checked.observations.items()},
        "actions": encode_tensor(checked.actions),
        "returns": encode_tensor(checked.returns),
        "policies": checked.policies and encode_sparse(checked.policies),
        "legal": checked.legal and encode_sparse(checked.legal),
        "version": checked.version,
        "extras": {name: encode_tensor(a) for name, a in checked.extras.items()} or None,
    }
    return pack({field: value for field, value in message.items() if value is not None})


def decode_episode(body: bytes, signature: Signature, limit: int) -> CheckedEpisode:
    message = unpack(body, limit)
    policies, legal, extras = (message.get(field) for field in ("policies", "legal", "extras"))
    if extras is not None and type(extras) is not dict:
        raise BadRequest(f"extras: expected a map of tensors, got {brief(extras)}")
    episode = CheckedEpisode(
        message["id"],
        decode_inputs(message.get("observations"), signature, "observations"),
        decode_tensor(message.get("actions"), "actions"),
        decode_tensor(message.get("returns"), "returns"),
        None if policies is None else decode_sparse(policies, "policies"),
        None if legal is None else decode_sparse(legal, "legal"),
        message.get("version"),
        {n: decode_tensor(t, f"extras[{brief(n)}]") for n, t in (extras or {}).items()},
    )
    return _check(episode, signature)


def _policy_spec(signature: Signature) -> TensorSpec | None:
    return signature.outputs[signature.policy_output] if signature.policy_output else None


def _dense(value: Any, policy: TensorSpec | None) -> Array | None:
    """`value` as an array, if it holds a whole policy's worth for each step."""
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if policy is None or array.dtype.kind not in "biuf":
        return None
    return array if array.shape[1:] in (policy.shape, (policy.size,)) else None


def _as_policies(value: Any, policy: TensorSpec | None) -> Sparse:
    if isinstance(value, Sparse):
        return as_sparse(value, "policies")
    if (dense := _dense(value, policy)) is not None:
        return Sparse.from_dense(dense, with_values=True)
    return sparse_policies(value, policy)


def sparse_policies(value: Any, policy: TensorSpec | None = None) -> Sparse:
    """From an (indices, probabilities) pair for each step."""
    try:
        indices, probabilities = zip(*value, strict=True)
        if list(map(len, indices)) == list(map(len, probabilities)):
            sparse = as_sparse(indices, "policies")
            return Sparse(sparse.offsets, sparse.indices, np.concatenate(probabilities))
    except (TypeError, ValueError):
        pass
    came = f"shape {value.shape}" if isinstance(value, np.ndarray) else brief(value)
    raise BadRequest(
        f"policies: expected {policy or 'an array'}, or for each step as many indices as "
        f"probabilities; got {came}"
    )


def _as_legal(value: Any, policy: TensorSpec | None) -> Sparse:
    dense = _dense(value, policy)
    if dense is None or not np.isin(dense, (0, 1)).all():
        return as_sparse(value, "legal")
    if dense.shape[1:] == (2,) and dense.dtype.kind in "iu":
        raise BadRequest("legal: with two actions, [0, 1] may be a mask or indices; pass booleans")
    return Sparse.from_dense(dense)


def _check(episode: CheckedEpisode, signature: Signature) -> CheckedEpisode:
    policy = _policy_spec(signature)
    width = policy.size if policy else None
    steps = signature.check_rows(episode.observations, "observations")
    for name, observed in episode.observations.items():
        check_finite(observed, f"observations.{name}")
    actions = _per_step(episode.actions, steps, "actions")
    check_indices(actions, "actions", width)
    returns = as_dtype(_per_step(episode.returns, steps, "returns"), "float32", "returns")
    check_finite(returns, "returns")
    actions = actions.astype("<i4")
    policies = episode.policies and _check_policies(episode.policies, steps, width)
    legal = episode.legal and check_sparse(episode.legal, "legal", steps, width)
    if legal:
        _check_among(legal, Sparse(np.arange(steps + 1), actions), "actions")
        if policies:
            _check_among(legal, policies, "policies")
    version = episode.version
    if version is not None and (type(version) is not int or not 0 <= version < 2**63):
        raise BadRequest(f"version: expected a version's number, got {brief(version)}")
    extras = {name: _check_extra(name, extra) for name, extra in episode.extras.items()}
    return CheckedEpisode(
        episode.id, episode.observations, actions, returns, policies, legal, version, extras
    )


def _per_step(array: Array, steps: int, field: str) -> Array:
    if array.shape not in ((steps,), (steps, 1)):
        raise BadRequest(f"{field}: expected one for each of {steps} steps, got {array.shape}")
    return array.reshape(steps)


def _check_policies(policies: Sparse, steps: int, width: int | None) -> Sparse:
    policies = check_sparse(policies, "policies", steps, width)
    if policies.values is None:
        raise BadRequest("policies: expected values, a probability for each index")
    values = as_dtype(policies.values, "float32", "policies")
    check_finite(values, "policies")
    if (values < 0).any():
        raise BadRequest(f"policies: expected probabilities, got {values.min()}")
    totals = np.bincount(policies.row_numbers(), values, steps)
    if not totals.all():
        raise BadRequest(f"policies: expected probabilities at step {totals.argmin()}, got none")
    return Sparse(policies.offsets, policies.indices, values)


def _check_among(legal: Sparse, moves: Sparse, field: str) -> None:
    rows = moves.row_numbers()
    # np.isin takes several times as long, and every episode comes through here three times.
    keys, allowed = rows << 32 | moves.indices, np.sort(legal.row_numbers() << 32 | legal.indices)
    illegal = np.append(allowed, -1)[np.searchsorted(allowed, keys)] != keys
    if moves.values is not None:
        illegal &= moves.values > 0
    if illegal.any():
        at = illegal.argmax()
        raise BadRequest(f"{field}: {moves.indices[at]} is not in `legal` at step {rows[at]}")


def _check_extra(name: Any, extra: Array) -> Array:
    field = f"extras[{brief(name)}]"
    if type(name) is not str or extra.dtype.name not in NUMERIC:
        raise BadRequest(f"{field}: expected a name and an array of numbers, got {extra.dtype}")
    check_finite(extra, field)
    return extra.astype(NUMERIC[extra.dtype.name], copy=False)

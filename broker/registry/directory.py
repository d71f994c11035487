"""What anyone may learn of the fleet: its models, their limits, and who is working on them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import msgspec

from broker.connection.commands import pairs
from broker.connection.memory import DEFAULT_MESSAGE_BYTES
from broker.connection.transport import Transport
from broker.registry.catalog import SEARCHES, check_format
from broker.registry.presence import Member, live_members, why_not_served
from broker.registry.shards import ShardInfo, count_shards, listed_shards
from broker.wire.codec import Codec
from broker.wire.errors import Unavailable, UnknownModel
from broker.wire.keys import is_name, models_key
from broker.wire.signature import Signature, TensorSpec

_COUNT_SECONDS = 1.0
# How the fields of a model's summary in Redis are written.
_TEXTS = ("game", "algorithm", "mode", "rules", "planes")
_DOCUMENTS = {
    *("versions", "labels", "deterministic", "softmax", "search"),
    *("batched", "optional", "binary"),  # which workers post
}


@dataclass(frozen=True)
class Limits:
    """A model's limits. Its workers post them, and the backlogs count entries, not rows."""

    max_backlog: int = 10_000
    max_episode_backlog: int = 10_000
    max_message_bytes: int = DEFAULT_MESSAGE_BYTES
    max_batch: int = 1
    """The most rows that a worker computes at once, as far as is known."""


@dataclass(frozen=True)
class ModelInfo:
    """A model at one moment. `backlog` counts unanswered requests, of all kinds and shards."""

    name: str
    signature: Signature
    game: str | None
    algorithm: str | None
    versions: tuple[int, ...]
    labels: Mapping[str, int]
    mode: str
    limits: Limits
    backlog: int
    episode_backlog: int
    members: tuple[Member, ...]
    deterministic: tuple[int, ...] = ()
    """The versions that are known to give equal answers for equal rows."""
    batched: bool = False
    """Whether requests share batches, in the version that workers last began to serve."""
    rules: str | None = None
    """The fingerprint of its game, once a role has stored one."""
    search: bool | None = None
    """Whether self-play searches for its algorithm, once that is known."""
    softmax: Mapping[int, bool] = field(default_factory=dict)
    """Whether the policy is probabilities, for the versions of which that is known."""
    planes: str | None = None
    """Where its input has the game's planes, as `Manifest.planes`."""
    shards: tuple[ShardInfo, ...] = ()
    """Where its requests wait, the first shard first."""

    @property
    def backlogs(self) -> tuple[int, int]:
        """`backlog` by priority: normal, and low."""
        counted = [shard.backlog for shard in self.shards if shard.backlog]
        return sum(normal for normal, _ in counted), sum(low for _, low in counted)

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        return self.signature.inputs

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.signature)

    @property
    def optional(self) -> Mapping[str, TensorSpec]:
        return self.signature.optional

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        return self.signature.outputs

    @property
    def workers(self) -> tuple[Member, ...]:
        """The workers that are serving it."""
        workers = (member for member in self.members if member.role == "worker")
        return tuple(worker for worker in workers if worker.status.state == "serving")


class Directory:
    """all_shards: if false, only a model's first shard is asked, and counted in its `backlog`."""

    def __init__(
        self, transport: Transport, timeout: float = math.inf, all_shards: bool = True
    ) -> None:
        self._transport, self._timeout, self._all_shards = transport, timeout, all_shards
        self._names = models_key(transport.namespace)

    def names(self) -> list[str]:
        names = (name.decode(errors="replace") for name in self._ask(None, "SMEMBERS", self._names))
        return sorted(filter(is_name, names))

    def enlist(self, model: str) -> None:
        if not self._ask(None, "SISMEMBER", self._names, model):  # a read works at maxmemory
            self._ask(None, "SADD", self._names, model)

    def delist(self, model: str) -> None:
        self._ask(None, "SREM", self._names, model)

    def unknown(self, model: str) -> UnknownModel:
        known = ", ".join(name for name in self.names() if name != model) or "none"
        workers = [member for member in self.members(model) if member.role == "worker"]
        cause = f" ({why_not_served(model, workers)})" if workers else ""
        return UnknownModel(f"no worker is serving {model!r}{cause}; known: {known}")

    def info(self, model: str) -> ModelInfo:
        if info := self.find(model):
            return info
        raise self.unknown(model)

    def models(self) -> dict[str, ModelInfo]:
        return {name: info for name in self.names() if (info := self.find(name))}

    def find(self, model: str) -> ModelInfo | None:
        keys = self._transport.keys(model)
        stored, beats, now, normal, low, episodes = self._transport.pipeline(
            model,
            ("HGETALL", keys.info),
            ("HGETALL", keys.members),
            ("TIME",),
            *(("XLEN", stream) for stream in (*keys.requests, keys.episodes)),
            timeout=self._timeout,
        )
        summary = pairs(stored)
        if b"signature" not in summary:
            return None
        try:
            first, *others = listed_shards(summary)
            if others and self._all_shards:
                seconds = min(self._timeout / 2, _COUNT_SECONDS)
                others = count_shards(self._transport, model, others, seconds)
            shards = (replace(first, backlog=(normal, low)), *others)
            return _describe(model, summary, live_members(pairs(beats), _ms(now)), shards, episodes)
        except (ValueError, KeyError, TypeError) as error:
            raise Unavailable(f"{keys.info} in Redis is damaged: {error!r}") from None

    def members(self, model: str) -> tuple[Member, ...]:
        """Its live processes, even if none has managed to register it."""
        read = ("HGETALL", self._transport.keys(model).members)
        beats, now = self._transport.pipeline(model, read, ("TIME",), timeout=self._timeout)
        return live_members(pairs(beats), _ms(now))

    def post_limits(self, model: str, limits: Limits, *, replace: bool = True) -> None:
        """Without `replace`, only if Redis has none: the worker started last has the say."""
        self._post_facts(model, asdict(limits), replace)

    def post_serving(
        self, model: str, signature: Signature, batched: bool, *, replace: bool = True
    ) -> None:
        """What is true of the version now served, and may not be of the next."""
        self._post_facts(model, {"batched": batched, **signature.allowances()}, replace)

    def _post_facts(self, model: str, facts: Mapping[str, Any], replace: bool) -> None:
        key = self._transport.keys(model).info
        wanted = {name: json.dumps(fact).encode() for name, fact in facts.items()}
        stored = self._ask(model, "HMGET", key, *wanted)
        if None in stored or (replace and stored != list(wanted.values())):
            self._ask(model, "HSET", key, *(part for item in wanted.items() for part in item))

    def post(self, model: str, name: str, document: Any) -> None:
        """Leave a JSON report, which outlives the process that wrote it."""
        self._ask(model, "HSET", self._transport.keys(model).reports, name, json.dumps(document))

    def report(self, model: str, name: str) -> Any:
        text = self._ask(model, "HGET", self._transport.keys(model).reports, name)
        return json.loads(text) if text else None

    def _ask(self, model: str | None, *command: str | bytes | int) -> Any:
        return self._transport.execute(model, *command, timeout=self._timeout)


def _ms(time: Sequence[bytes]) -> int:
    return int(time[0]) * 1000 + int(time[1]) // 1000


def _describe(
    model: str,
    summary: dict[bytes, bytes],
    members: tuple[Member, ...],
    shards: tuple[ShardInfo, ...],
    episodes: int,
) -> ModelInfo:
    text = {name.decode(): value.decode() for name, value in summary.items()}
    check_format(int(text["format"]), f"the description of {model!r} in Redis")
    facts: dict[str, Any] = {name: text.get(name) or None for name in _TEXTS}
    facts |= {name: json.loads(text[name]) for name in text.keys() & _DOCUMENTS}
    if facts.get("search") is None and facts["algorithm"]:  # as the first release stored it
        facts["search"] = SEARCHES.get(facts["algorithm"], True)
    facts |= {
        "name": model,
        "signature": Signature.from_json(json.loads(text["signature"])).allowing(facts),
        "limits": msgspec.convert(text, Limits, strict=False),
        "backlog": sum(sum(shard.backlog or ()) for shard in shards),
        "episode_backlog": episodes,
        "shards": shards,
        "members": members,
    }
    return msgspec.convert(facts, ModelInfo, str_keys=True)

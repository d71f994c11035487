"""A model's catalog and weights in Redis."""

import json
import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from broker.connection.commands import Script
from broker.connection.transport import Transport
from broker.registry.catalog import STORE_FORMAT, Catalog, Manifest, Version
from broker.registry.directory import Directory
from broker.registry.editing import Change, Editor
from broker.registry.lease import Lease, LeaseLost
from broker.registry.pins import read_pins
from broker.registry.restoring import restored
from broker.registry.shards import remove_shards
from broker.wire.errors import Disconnected, ModelError, UnknownVersion

CHUNK_BYTES = 1 << 20  # small enough that a transfer never holds up requests
_UPLOAD_SECONDS = 60
_REPLICATION_SECONDS = 30
_COMMIT = Script("commit")

Mending = Callable[[Catalog | None], Catalog | None]
Weights = Callable[[Version], bytes | None]


class Registry(Editor):
    """Each change is committed by one compare-and-set script."""

    def __init__(self, transport: Transport, model: str) -> None:
        self.transport = transport
        self.model = model
        self._keys = transport.keys(model)
        self._seen: tuple[bytes, Catalog | None] = (b"", None)

    def find(self) -> Catalog | None:
        return self._read()[1]

    def weights(self, version: Version) -> bytes:
        key, chunks = self._keys.weights(version.number), range(-(-version.size // CHUNK_BYTES))
        weights = b"".join(self._execute("HGET", key, chunk) or b"" for chunk in chunks)
        if version.holds(weights):
            return weights
        if self.catalog().versions.get(version.number) != version:
            raise UnknownVersion(f"version {version.number} of {self.model!r} is no longer kept")
        raise ModelError(
            f"the weights of version {version.number} of {self.model!r} do not match their digest"
        )

    def register(
        self, manifest: Manifest, weights: bytes, origin: str, over: str | None = None
    ) -> Catalog:
        if self.find() is None:  # a client that is waiting for the model calls it at once
            Directory(self.transport).post_serving(self.model, manifest.signature, batched=False)
        return super().register(manifest, weights, origin, over)

    def restore(self, known: Catalog, weights: Weights) -> Catalog | None:
        """Give Redis back what it has lost of `known`, and return the catalog as it then stands.

        `weights` gives a version's weights, or None if the caller does not hold them.
        When nothing is lost this is two cheap reads, so survivors call it in place of `find`.
        """

        def change(stored: Catalog | None) -> Catalog | None:
            if stored == known:
                return stored
            if stored:
                stored.check_signature(known.signature, self.model)
            return restored(known, stored, lambda version: weights(version) is not None)

        if catalog := self._commit(change, weights, None):
            self._restore_weights([v for v in catalog.versions.values() if v.size], weights)
        return catalog

    def remove(self, keep_episodes: bool = False) -> None:
        """Delete all that Redis holds of the model. Replies expire by themselves."""
        keys, catalog = self._keys, self.find()
        weights = [keys.weights(number) for number in (catalog.versions if catalog else ())]
        episodes = () if keep_episodes else (keys.episodes, keys.dead_letters)
        queues = (*keys.requests, keys.readers, keys.trainer, *episodes)
        facts = (keys.catalog, keys.info, keys.reports, keys.games, keys.pins)
        remove_shards(self.transport, self.model)
        self._execute("UNLINK", *facts, *queues, *weights)
        Directory(self.transport).delist(self.model)

    def _restore_weights(self, versions: list[Version], weights: Weights) -> None:
        """An evicting server can take these and leave the catalog."""
        keys = [self._keys.weights(version.number) for version in versions]
        if not keys or self._execute("EXISTS", *keys) == len(keys):
            return
        for version, key in zip(versions, keys, strict=True):
            if self._execute("EXISTS", key) or (held := weights(version)) is None:
                continue
            upload = self._upload(held)
            if (now := self.find()) and now.versions.get(version.number) == version:  # not pruned
                self.transport.transaction(self.model, ("RENAME", upload, key), ("PERSIST", key))

    def _update(
        self, change: Change, weights: bytes = b"", lease: Lease | None = None, seed: bool = False
    ) -> Catalog:
        def revise(old: Catalog | None) -> Catalog:
            new = change(old)
            is_seed = old is None or (old.revision == 0 and old.versions == new.versions)
            if new == old or (seed and is_seed):
                return new
            micros, pinned = read_pins(self.transport, self.model)
            return replace(new.pruned(pinned), revision=max(new.revision + 1, micros))

        by_hand = not (lease or seed)
        return self._existing(self._commit(revise, lambda _: weights, lease, by_hand))

    def _commit(
        self, change: Mending, weights: Weights, lease: Lease | None, by_hand: bool = False
    ) -> Catalog | None:
        """A change `by_hand` waits for the replicas: no role would make it again if it was lost."""
        keys, token = self._keys, lease.token if lease else ""
        while True:
            text, old, summarised = self._read()
            new = change(old)
            if new is None or (new == old and summarised):
                return new
            before = old.versions if old else {}
            added = [v for n, v in new.versions.items() if v.size and before.get(n) != v]
            moves: list[tuple[str, str]] = []
            for version in added:
                upload = self._upload(weights(version) or b"", [sent for sent, _ in moves])
                moves.append((upload, keys.weights(version.number)))
            dropped = [keys.weights(n) for n, v in before.items() if new.versions.get(n) != v]
            Directory(self.transport).enlist(self.model)
            outcome = self.transport.run(
                self.model,
                _COMMIT,
                [keys.catalog, keys.info, keys.trainer, *dropped, *sum(moves, ())],
                [text, new.to_json(), token, keys.bump, len(dropped), *_summary(new)],
                timeout=_REPLICATION_SECONDS if by_hand else math.inf,
                durable=b"done" if by_hand else None,
            )
            if outcome == b"done":
                return new
            if outcome == b"fenced":
                raise LeaseLost(self.model)

    def _upload(self, weights: bytes, earlier: Sequence[str] = ()) -> str:
        """An upload expires only once nothing moves: that goes for the `earlier` ones too."""
        key = self._keys.upload(secrets.token_hex(8))
        starts = range(0, len(weights), CHUNK_BYTES)
        for chunk, start in enumerate(starts):
            store = ("HSET", key, chunk, weights[start : start + CHUNK_BYTES])
            keep = [("EXPIRE", upload, _UPLOAD_SECONDS) for upload in (key, *earlier)]
            self.transport.transaction(self.model, store, *keep)
        if self._execute("HLEN", key) != len(starts):
            raise Disconnected("Redis lost weights while they were being sent")
        return key

    def _read(self) -> tuple[bytes, Catalog | None, bool]:
        """The stored text, its catalog, and whether the summary for clients is still there."""
        text, summarised = self.transport.pipeline(
            self.model, ("GET", self._keys.catalog), ("HEXISTS", self._keys.info, "signature")
        )
        seen = self._seen
        if (text := text or b"") != seen[0]:
            where = f"the catalog of {self.model!r} in Redis"
            seen = self._seen = (text, Catalog.from_json(text, where) if text else None)
        return *seen, bool(summarised)

    def _existing(self, catalog: Catalog | None) -> Catalog:
        if catalog is None:
            raise Directory(self.transport).unknown(self.model)
        return catalog

    def _execute(self, *command: str | bytes | int) -> Any:
        return self.transport.execute(self.model, *command)


def _summary(catalog: Catalog) -> list[str]:
    """What game clients may read of the catalog: fields and their values, in turn."""
    manifest, settings = catalog.line[0].manifest, catalog.settings
    deterministic = [n for n, version in catalog.versions.items() if version.manifest.deterministic]
    softmax = {n: version.manifest.softmax for n, version in catalog.versions.items()}
    summary = {
        "format": str(STORE_FORMAT),
        "signature": json.dumps(catalog.signature.to_json()),
        "labels": json.dumps(catalog.labels),
        "versions": json.dumps(sorted(catalog.versions)),
        "deterministic": json.dumps(sorted(deterministic)),
        "softmax": json.dumps({n: known for n, known in softmax.items() if known is not None}),
        "mode": catalog.mode,
        "game": catalog.game or "",
        "planes": catalog.planes or "",
        "rules": settings.get("rules", ""),
        "algorithm": catalog.algorithm or manifest.algorithm or "",
        "search": json.dumps(settings.get("search")),
    }
    return [part for item in summary.items() for part in item]

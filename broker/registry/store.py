"""A model's catalog and weights in Redis."""

import json
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from broker.connection.commands import Script
from broker.connection.transport import Transport
from broker.registry.catalog import STORE_FORMAT, Catalog, Manifest, Version
from broker.registry.directory import Directory
from broker.registry.lease import Lease, LeaseLost
from broker.wire.errors import BadRequest, Disconnected, ModelError, UnknownVersion

CHUNK_BYTES = 1 << 20  # small enough that a transfer never holds up requests
_UPLOAD_SECONDS = 60
_COMMIT = Script("commit")

Change = Callable[[Catalog | None], Catalog | None]
Weights = Callable[[Version], bytes | None]


class Registry:
    """Each change is a pure function of the catalog, committed by one compare-and-set script."""

    def __init__(self, transport: Transport, model: str) -> None:
        self.transport = transport
        self.model = model
        self._keys = transport.keys(model)
        self._seen: tuple[bytes, Catalog | None] = (b"", None)

    def find(self) -> Catalog | None:
        return self._read()[1]

    def catalog(self) -> Catalog:
        return self._existing(self.find())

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

    def register(self, manifest: Manifest, weights: bytes, origin: str) -> Catalog:
        """Add what a process was started with, unless its `origin` has been added before."""

        def change(catalog: Catalog | None) -> Catalog:
            if catalog and origin in catalog.origins:
                catalog.check_signature(manifest.signature, self.model)
                return catalog
            added = self._adding(catalog, manifest, weights, {})
            return added.following().noting_origin(origin)

        if self.find() is None:  # a client that is waiting for the model calls it at once
            Directory(self.transport).post_serving(self.model, manifest.signature, batched=False)
        return self._update(change, lambda _: weights, seed=True)

    def publish(
        self,
        manifest: Manifest,
        weights: bytes,
        *,
        label: str | None = None,
        notes: Mapping[str, Any] | None = None,
        lease: Lease | None = None,
    ) -> Catalog:
        """Add a version, which becomes the returned catalog's `latest`.

        With no label, `current` follows if its mode is auto. The label `current` pins it.
        With a lease, only that lease's holder can succeed.
        """

        def change(catalog: Catalog | None) -> Catalog:
            added = self._adding(catalog, manifest, weights, notes or {})
            return _by_hand(added, label, added.latest.number) if label else added.following()

        return self._update(change, lambda _: weights, lease=lease)

    def promote(self, version: int | str, label: str = "current") -> Catalog:
        """Move a label by hand. Moving `current` pins it."""
        number = self.catalog().resolve(version).number  # once: a retry must not move it again
        return self._edit(lambda c: _by_hand(c, label, c.resolve(number).number))

    def promote_gated(self, number: int) -> Catalog:
        """Move `current` on the arena's word, if the mode is still gated."""
        return self._edit(
            lambda c: c.labelling("current", c.resolve(number).number) if c.mode == "gated" else c
        )

    def release(self) -> Catalog:
        """Unpin `current`: the trainer or the arena moves it again."""
        return self._edit(lambda c: replace(c, pinned=False).following())

    def set_gated(self, gated: bool) -> Catalog:
        return self._edit(lambda c: c if c.gated == gated else replace(c, gated=gated).following())

    def unlabel(self, label: str) -> Catalog:
        if label in ("current", "previous", "latest"):
            raise BadRequest(f"the label {label!r} always exists")
        return self._edit(
            lambda c: replace(c, labels={n: v for n, v in c.labels.items() if n != label})
        )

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
            lost = known.lost_from(stored)
            return known.restoring(stored, {v.number for v in lost if weights(v) is not None})

        if catalog := self._commit(change, weights, None):
            self._restore_weights([v for v in catalog.versions.values() if v.size], weights)
        return catalog

    def remove(self) -> None:
        """Delete all that Redis holds of the model. Replies expire by themselves."""
        keys, catalog = self._keys, self.find()
        weights = [keys.weights(number) for number in (catalog.versions if catalog else ())]
        queues = (*keys.requests, keys.readers, keys.episodes, keys.dead_letters, keys.trainer)
        self._execute("UNLINK", keys.catalog, keys.info, keys.reports, *queues, *weights)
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

    def _adding(
        self, catalog: Catalog | None, manifest: Manifest, weights: bytes, notes: Mapping[str, Any]
    ) -> Catalog:
        digest = manifest.digest(weights)
        if catalog is None:
            catalog = Catalog(manifest.signature)
        else:
            catalog.check_signature(manifest.signature, self.model)
            if catalog.latest.digest == digest:  # so a publish that is sent twice counts once
                return catalog
        number = catalog.highest + 1
        return catalog.adding(Version(number, digest, manifest, len(weights), time.time(), notes))

    def _edit(self, edit: Callable[[Catalog], Catalog]) -> Catalog:
        return self._update(lambda catalog: edit(self._existing(catalog)), lambda _: None)

    def _update(
        self,
        change: Callable[[Catalog | None], Catalog],
        weights: Weights,
        *,
        lease: Lease | None = None,
        seed: bool = False,
    ) -> Catalog:
        def revise(old: Catalog | None) -> Catalog:
            new = change(old)
            if new == old or (seed and old is None):
                return new
            seconds, micros = self._execute("TIME")
            revision = max(new.revision + 1, int(seconds) * 10**6 + int(micros))
            return replace(new.pruned(), revision=revision)

        return self._existing(self._commit(revise, weights, lease))

    def _commit(self, change: Change, weights: Weights, lease: Lease | None) -> Catalog | None:
        keys, token = self._keys, lease.token if lease else ""
        while True:
            text, old, summarised = self._read()
            new = change(old)
            if new is None or (new == old and summarised):
                return new
            before = old.versions if old else {}
            added = [v for n, v in new.versions.items() if v.size and before.get(n) != v]
            moves = [(self._upload(weights(v) or b""), keys.weights(v.number)) for v in added]
            dropped = [keys.weights(n) for n, v in before.items() if new.versions.get(n) != v]
            Directory(self.transport).enlist(self.model)
            outcome = self.transport.run(
                self.model,
                _COMMIT,
                [keys.catalog, keys.info, keys.trainer, *dropped, *sum(moves, ())],
                [text, new.to_json(), token, keys.bump, len(dropped), *_summary(new)],
            )
            if outcome == b"done":
                return new
            if outcome == b"fenced":
                raise LeaseLost(self.model)

    def _upload(self, weights: bytes) -> str:
        key = self._keys.upload(secrets.token_hex(8))
        starts = range(0, len(weights), CHUNK_BYTES)
        for chunk, start in enumerate(starts):
            store = ("HSET", key, chunk, weights[start : start + CHUNK_BYTES])
            self.transport.transaction(self.model, store, ("EXPIRE", key, _UPLOAD_SECONDS))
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


def _by_hand(catalog: Catalog, label: str, number: int) -> Catalog:
    return replace(catalog.labelling(label, number), pinned=catalog.pinned or label == "current")


def _summary(catalog: Catalog) -> list[str]:
    """What game clients may read of the catalog: fields and their values, in turn."""
    manifest = catalog.latest.manifest
    deterministic = [n for n, version in catalog.versions.items() if version.manifest.deterministic]
    summary = {
        "format": str(STORE_FORMAT),
        "signature": json.dumps(catalog.signature.to_json()),
        "labels": json.dumps(catalog.labels),
        "versions": json.dumps(sorted(catalog.versions)),
        "deterministic": json.dumps(sorted(deterministic)),
        "mode": catalog.mode,
        "game": manifest.game or "",
        "algorithm": manifest.algorithm or "",
    }
    return [part for item in summary.items() for part in item]

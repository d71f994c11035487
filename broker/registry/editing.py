"""Every change that can be made to a catalog, wherever that is kept."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.lease import Lease
from broker.wire.errors import BadRequest

Change = Callable[[Catalog | None], Catalog]


class Editor(ABC):
    """Each change is a pure function of the catalog, and is committed whole or not at all."""

    model: str

    @abstractmethod
    def find(self) -> Catalog | None: ...

    @abstractmethod
    def _existing(self, catalog: Catalog | None) -> Catalog:
        """Raise, for None, what says that the model is unknown here."""

    @abstractmethod
    def _update(
        self, change: Change, weights: bytes = b"", lease: Lease | None = None, seed: bool = False
    ) -> Catalog:
        """Commit a change, with the weights of the version that it may add.

        With `seed`, a first version or a change of its settings leaves it a fresh seed.
        """

    def catalog(self) -> Catalog:
        return self._existing(self.find())

    def register(
        self, manifest: Manifest, weights: bytes, origin: str, over: str | None = None
    ) -> Catalog:
        """Let what a role was started with lead, if it is new to a run that was never trained.

        An `origin` that has led before leads again only in place of the origin `over`.
        """

        def change(catalog: Catalog | None) -> Catalog:
            if catalog:
                catalog.check_signature(manifest.signature, self.model)
                returns = catalog.started == over and not catalog.pinned
                if catalog.trained or (origin in catalog.origins and not returns):
                    return catalog
            return self._starting(catalog, manifest, weights, origin)

        return self._update(change, weights, seed=True)

    def publish(
        self,
        manifest: Manifest,
        weights: bytes,
        *,
        label: str | None = None,
        notes: Mapping[str, Any] | None = None,
        lease: Lease | None = None,
        after: int | None = None,
    ) -> Catalog:
        """Add a version, which becomes the returned catalog's `latest`.

        With no label it is the head, and `current` follows if its mode is auto. The label
        `current` pins that to it. Under any other label it is a trial.
        With a lease, only its holder can succeed. With `after`, only while that is the head.
        """

        def change(catalog: Catalog | None) -> Catalog:
            if catalog and after not in (None, catalog.head):
                return catalog
            added = self._adding(catalog, manifest, weights, notes or {})
            number = added.latest.number
            if label == "current":
                return _pinning(added.overruling(number), number)
            return added.labelling(label, number) if label else added.leading(number).following()

        return self._update(change, weights, lease)

    def add_trial(self, manifest: Manifest, weights: bytes) -> Catalog:
        return self._update(lambda catalog: self._adding(catalog, manifest, weights, {}), weights)

    def start_from(
        self, manifest: Manifest, weights: bytes, origin: str, settings: Mapping[str, Any]
    ) -> Catalog:
        """Let these weights lead, whatever did, once for each `origin` and change of settings."""

        def change(catalog: Catalog) -> Catalog:
            told = catalog.setting(settings)
            if origin in catalog.origins and told == catalog:
                return catalog
            added = self._adding(told, manifest, weights, {}, again=told != catalog)
            return added.leading(added.latest.number).accepting().following().noting_origin(origin)

        return self._update(lambda catalog: change(self._existing(catalog)), weights)

    def promote(self, version: int | str, label: str = "current") -> Catalog:
        """Move a label by hand. Moving `current` pins it, and a trial that it names leads.

        Moving it back from weights that were put in by hand takes their lead away too.
        """
        number = self.catalog().resolve(version).number  # once: a retry must not move it again
        return self._edit(lambda c: _by_hand(c, label, c.resolve(number).number))

    def promote_gated(self, number: int) -> Catalog:
        """Move `current` on the arena's word, if the mode is still gated."""
        return self._edit(
            lambda c: c.labelling("current", c.resolve(number).number) if c.mode == "gated" else c
        )

    def release(self) -> Catalog:
        """Unpin `current`: the trainer or the arena moves it again."""
        return self._edit(lambda c: replace(c, pinned=False).accepting().following())

    def set_gated(self, gated: bool) -> Catalog:
        return self._edit(lambda c: c if c.gated == gated else replace(c, gated=gated).following())

    def unlabel(self, label: str) -> Catalog:
        if label in ("current", "previous", "latest"):
            raise BadRequest(f"the label {label!r} always exists")
        return self._edit(
            lambda c: replace(c, labels={n: v for n, v in c.labels.items() if n != label})
        )

    def set(self, choose: Callable[[Catalog], Mapping[str, Any]]) -> Catalog:
        """Store the settings that are chosen in view of the catalog."""

        def change(catalog: Catalog) -> Catalog:
            return catalog.setting(choose(catalog))

        return self._update(lambda catalog: change(self._existing(catalog)), seed=True)

    def _edit(self, edit: Callable[[Catalog], Catalog]) -> Catalog:
        return self._update(lambda catalog: edit(self._existing(catalog)))

    def _starting(
        self, catalog: Catalog | None, manifest: Manifest, weights: bytes, origin: str
    ) -> Catalog:
        kept = catalog and catalog.with_digest(manifest.digest(weights))
        if catalog is None or not kept:
            catalog = self._adding(catalog, manifest, weights, {})
            catalog = catalog.leading(catalog.latest.number, origin).accepting()
        elif kept.number != catalog.head:
            catalog = catalog.leading(kept.number, origin).accepting()
        return catalog.following().noting_origin(origin)

    def _adding(
        self,
        catalog: Catalog | None,
        manifest: Manifest,
        weights: bytes,
        notes: Mapping[str, Any],
        again: bool = False,
    ) -> Catalog:
        digest = manifest.digest(weights)
        if catalog is None:
            catalog = Catalog(manifest.signature)
        else:
            catalog.check_signature(manifest.signature, self.model)
            if catalog.latest.digest == digest and not again:  # what is sent twice counts once
                return catalog
        notes = {**notes, "settings": catalog.changes} if catalog.changes else notes
        version = Version(catalog.highest + 1, digest, manifest, len(weights), time.time(), notes)
        return replace(catalog.adding(version), changes={})


def _by_hand(catalog: Catalog, label: str, number: int) -> Catalog:
    if label != "current":
        return catalog.labelling(label, number)
    if number in catalog.trials:
        catalog = catalog.overruling(number)
    elif number != catalog.labels["current"]:
        catalog = catalog.returning_to(number)
    return _pinning(catalog, number)


def _pinning(catalog: Catalog, number: int) -> Catalog:
    return replace(catalog, pinned=True).labelling("current", number)

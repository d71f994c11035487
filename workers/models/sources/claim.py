"""Whether what a role was started with is what its model serves, and if not, why.

| The head is | A new source | One that has led before |
|---|---|---|
| trained, or weights that the source can `load` | changes nothing | changes nothing |
| published by hand | leads, but for Keras while pinned | changes nothing |
| another source's | leads | leads once no live role was started with the other |

So a rolling upgrade, or its rollback, moves `current` once, whichever replicas restart meanwhile.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.directory import Directory
from broker.registry.store import Registry
from broker.wire.errors import BadRequest
from workers.models.networks import (
    BuiltInNetwork,
    is_class_weights,
    is_trainable,
    network_of,
    takes_class_weights,
)
from workers.models.sources.specs import ModelSpec
from workers.report.remedies import Remedies

log = logging.getLogger(__name__)

SCRATCH = "scratch"
"""What `--from` calls fresh weights of the built-in network."""
GRACE_SECONDS = 10.0
"""How long a running role waits for the others, whose heartbeats lapse in Redis's outages too."""


class _Offer(NamedTuple):
    """origin: its digest; of a `seed`, whose weights are random, the digest of its size alone."""

    manifest: Manifest
    weights: bytes
    origin: str
    seed: bool

    def loads(self, version: Version) -> bool:
        return takes_class_weights(self.manifest) and is_class_weights(version.manifest)

    def outgrows(self, version: Version) -> bool:
        own, other = network_of(self.manifest), network_of(version.manifest)
        if not (isinstance(own, BuiltInNetwork) and isinstance(other, BuiltInNetwork)):
            return False
        return self.seed and own.residual.outgrows(other.residual)

    def is_met_by(self, version: Version) -> bool:
        return self.origin == (version.manifest.digest(b"") if self.seed else version.digest)


class Claim:
    def __init__(self, spec: ModelSpec) -> None:
        self.announce: Callable[[], None] = lambda: None
        """Posts the role's heartbeat, which carries `origin`."""
        self._spec = spec
        self._offer: _Offer | None = None
        self._unheld_since: float | None = None
        self._said: str | None = None
        self._remedies: Callable[[], Remedies] = Remedies

    @property
    def origin(self) -> str | None:
        return self._offer.origin if self._offer else None

    def make(
        self,
        registry: Registry,
        manifest: Manifest,
        weights: bytes,
        can_load: Callable[[Version], bool],
        seed: bool = False,
    ) -> Catalog:
        """Register a source, and return a catalog with a version that it `can_load`."""
        offer = _Offer(manifest, weights, manifest.digest(b"" if seed else weights), seed)
        self._offer = offer
        self._remedies = partial(Remedies.find, registry.transport, registry.model, None)
        self.announce()  # first, or a replica that restarts now would find the new head unheld
        if catalog := registry.find():
            catalog.check_signature(manifest.signature, registry.model)
        catalog = self._press(registry, offer, catalog, grace=0)
        # Code cannot be published, so it must be there to be promoted.
        if not any(map(can_load, catalog.versions.values())) and not (catalog.trained and weights):
            catalog = registry.add_trial(manifest, weights)
        if catalog.trained and not any(map(can_load, catalog.line)):
            raise BadRequest(
                f"{self._spec.name!r} has trained weights, which {self._given} cannot run; "
                f"start it with the network that was trained, or {self._cure(offer, catalog)}"
            )
        return catalog

    def renew(self, registry: Registry, catalog: Catalog) -> Catalog:
        """For a running role: take the lead back from a source whose roles have all gone."""
        offer = self._offer
        return self._press(registry, offer, catalog, GRACE_SECONDS) if offer else catalog

    def explain(self, catalog: Catalog, served: Version) -> None:
        """Log, once for each reason, why the role has `served` and not what it was given."""
        offer = self._offer
        if offer is None or offer.is_met_by(served) or offer.loads(served):
            self._said = ""
            return
        reason = self._reason(catalog)
        if reason != self._said:
            # A run that goes on from its source, or a swap while serving, is no surprise.
            grew = catalog.trained and offer.origin in catalog.origins
            alike = served.manifest.architecture == offer.manifest.architecture
            expected = self._said is not None or (grew and alike) or offer.outgrows(served)
            log.log(
                logging.INFO if expected else logging.WARNING,
                "%s: using version %d%s, not %s, because %s; for that, %s",
                *(self._spec.name, served.number, _size(served) if offer.seed else ""),
                *(self._given, reason, self._cure(offer, catalog)),
            )
        self._said = reason

    def _press(
        self, registry: Registry, offer: _Offer, catalog: Catalog | None, grace: float
    ) -> Catalog:
        since, self._unheld_since = self._unheld_since, None
        if catalog and _outranks(catalog, offer):
            return catalog
        if catalog is None or offer.origin not in catalog.origins:
            return registry.register(offer.manifest, offer.weights, offer.origin)
        if catalog.pinned or catalog.started in ("", offer.origin):
            return catalog
        members = Directory(registry.transport).members(registry.model)
        holders = (m for m in members if m.status.origin == catalog.started)
        if any(holder.status.state != "failed" for holder in holders):
            return catalog
        self._unheld_since = since or time.monotonic()
        if time.monotonic() - self._unheld_since < grace:
            return catalog
        return registry.register(offer.manifest, offer.weights, offer.origin, catalog.started)

    @property
    def _given(self) -> str:
        spec = self._spec
        sizes = (("--blocks", spec.blocks), ("--filters", spec.filters))
        flags = " ".join(f"{flag} {size}" for flag, size in sizes if size)
        is_seed = self._offer and self._offer.seed
        return (flags if is_seed else "") or str(spec.source)

    def _reason(self, catalog: Catalog) -> str:
        if catalog.trained:
            return "the model has been trained"
        if catalog.mode != "auto":
            return f"`current` is {catalog.mode}"
        if not catalog.started:
            return "that version was published by hand"
        return "it came with other roles, and leads until they have stopped"

    def _cure(self, offer: _Offer, catalog: Catalog) -> str:
        name, source = self._spec.name, Path(str(self._spec.source)).expanduser()
        afresh = "set the run aside with `up --fresh`"
        if offer.outgrows(catalog.line[0]):
            return "wait while a trainer with that option grows the network"
        if offer.seed and (catalog.trained or not any(map(offer.is_met_by, catalog.line))):
            return f"train new weights on its replay with `--from {SCRATCH}`, or {afresh}"
        if kept := [v.number for v in catalog.versions.values() if offer.is_met_by(v)]:
            return f"run {self._remedies().command('promote', name, kept[-1])}"
        if not source.is_file():
            return afresh
        return f"run {self._remedies().command('publish', name, source.absolute())}, or {afresh}"


def _size(version: Version) -> str:
    if not isinstance(network := network_of(version.manifest), BuiltInNetwork):
        return ""
    return f" ({network.residual.size})"


def _outranks(catalog: Catalog, offer: _Offer) -> bool:
    if catalog.trained or any(map(offer.loads, catalog.line)):
        return True
    if offer.seed:  # random weights replace neither what was published, nor their own size
        return not catalog.started or offer.is_met_by(catalog.line[0])
    # Weights that are pinned by hand may have been trained elsewhere, and training goes on there.
    return is_trainable(offer.manifest) and catalog.pinned and not catalog.started

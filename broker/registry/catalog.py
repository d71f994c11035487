"""A model's versions and labels, as one immutable document. Nothing here does I/O.

The same JSON stands in Redis and in the trainer's folder, so either can restore the other.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from broker.wire.errors import BadRequest, Unavailable, UnknownVersion
from broker.wire.keys import check_name
from broker.wire.messages import check_version
from broker.wire.signature import Signature

STORE_FORMAT = 1
KEEP_NEWEST = 8
MAX_LABELS = 32
_MAX_NOTES = 100

Mode = Literal["auto", "gated", "pinned"]


def check_format(found: object, what: str, known: int = STORE_FORMAT) -> None:
    """Refuse what a later release stored, before anything can change it."""
    if not isinstance(found, int) or found > known:
        raise Unavailable(
            f"{what} has format {found}, and this plyfleet reads up to format {known}; "
            "upgrade plyfleet"
        )


@dataclass(frozen=True)
class Manifest:
    """All but the weights. `architecture` is plain JSON, and its `kind` says how to load them."""

    signature: Signature
    architecture: Mapping[str, Any]
    game: str | None = None
    algorithm: str | None = None

    @property
    def deterministic(self) -> bool:
        """Whether equal rows are known to get equal answers: only of the built-in network."""
        return self.architecture.get("kind") == "residual"

    def digest(self, weights: bytes) -> str:
        described = json.dumps([self.signature.to_json(), self.architecture], sort_keys=True)
        digest = hashlib.sha256(described.encode())
        digest.update(weights)
        return digest.hexdigest()


@dataclass(frozen=True)
class Version:
    """size: of the weights, in bytes. created: Unix time. notes: JSON, such as training steps."""

    number: int
    digest: str
    manifest: Manifest
    size: int
    created: float
    notes: Mapping[str, Any] = field(default_factory=dict)

    def holds(self, weights: bytes) -> bool:
        return self.manifest.digest(weights) == self.digest


@dataclass(frozen=True)
class Catalog:
    """
    highest: the highest number ever given out, so that none is given twice.
    revision: Redis's clock at the last change, in microseconds; 0 for a fresh seed alone.
    origins: digests of the files that workers were started with, each registered only once.
    conflicts: sentences about numbers that have meant two digests.
    """

    signature: Signature
    versions: Mapping[int, Version] = field(default_factory=dict)
    labels: Mapping[str, int] = field(default_factory=dict)
    gated: bool = False
    pinned: bool = False
    highest: int = -1
    revision: int = 0
    origins: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()

    @property
    def mode(self) -> Mode:
        return "pinned" if self.pinned else "gated" if self.gated else "auto"

    @property
    def latest(self) -> Version:
        return self.versions[max(self.versions)]

    def resolve(self, wanted: int | str | None = None) -> Version:
        """The version for a number, a label or `current~N`; `current` by default."""
        wanted = check_version("current" if wanted is None else wanted)
        number = self.labels.get(wanted) if isinstance(wanted, str) else wanted
        if isinstance(wanted, str) and "~" in wanted:
            older = sorted(n for n in self.versions if n <= self.labels["current"])
            number = older[max(0, len(older) - 1 - int(wanted[8:]))] if older else None
        if number is None or number not in self.versions:
            raise UnknownVersion(
                f"no version {wanted!r} is kept; versions: "
                f"{', '.join(map(str, sorted(self.versions)))}; labels: {', '.join(self.labels)}"
            )
        return self.versions[number]

    def check_signature(self, signature: Signature, model: str) -> None:
        if signature != self.signature:
            raise BadRequest(
                f"a model's signature never changes: {model!r} is [{self.signature}], and this is "
                f"[{signature}]; use another name, or `plyfleet remove --model {model}` first"
            )

    def adding(self, version: Version) -> "Catalog":
        """With a newest version. `current` is left alone, unless this is the first."""
        number = version.number
        return replace(
            self,
            versions={**self.versions, number: version},
            labels={"current": number, "previous": number, **self.labels, "latest": number},
            highest=number,
        )

    def labelling(self, label: str, number: int) -> "Catalog":
        if check_name(label, "label") in ("latest", "previous"):
            raise BadRequest(f"the label {label!r} moves by itself; choose another")
        labels = {**self.labels, label: number}
        if len(labels) > MAX_LABELS:
            raise BadRequest(f"a model has at most {MAX_LABELS} labels; remove one first")
        if label == "current" and self.labels["current"] != number:
            labels["previous"] = self.labels["current"]
        return replace(self, labels=labels)

    def following(self) -> "Catalog":
        """With `current` at the newest version, if it moves by itself."""
        return self.labelling("current", self.latest.number) if self.mode == "auto" else self

    def noting_origin(self, origin: str) -> "Catalog":
        return replace(self, origins=(*self.origins, origin)[-_MAX_NOTES:])

    def pruned(self) -> "Catalog":
        """Keep the labelled, the newest, and four in each doubling of age beyond those."""
        newest, labelled = sorted(self.versions)[-KEEP_NEWEST:], set(self.labels.values())

        def kept(number: int) -> bool:
            stride = 1 << max(0, (self.highest - number).bit_length() - 3)
            return number in newest or number in labelled or number % stride == 0

        return replace(self, versions={n: v for n, v in self.versions.items() if kept(n)})

    def lost_from(self, stored: "Catalog | None") -> list[Version]:
        """The versions that `stored` lacks because Redis forgot them, not because it pruned."""
        if stored is None or (stored.revision == 0 and self.revision > 0):
            return list(self.versions.values())
        behind = stored.revision <= self.revision or stored.highest < self.highest
        if self.revision == 0 or not (behind or self._clashes(stored)):
            return []
        return [version for n, version in self.versions.items() if n not in stored.versions]

    def restoring(self, stored: "Catalog | None", held: Collection[int]) -> "Catalog | None":
        """`stored`, mended from this survivor's copy, which has the weights of `held`."""
        found = {v.number: v for v in self.lost_from(stored) if v.number in held}
        if stored is None or (stored.revision == 0 and self.revision > 0):
            if not found:
                return stored
            own = ("current", "previous", "latest")  # which must always name a version
            mended = {label: max(found) for label in own if self.labels[label] not in found}
            return replace(self, versions=found, labels={**self.labels, **mended})
        if self.revision == 0:
            return stored
        clashes = [
            f"version {n} has meant two digests: {stored.versions[n].digest[:12]} is kept, and "
            f"{self.versions[n].digest[:12]} was lost by Redis"
            for n in self._clashes(stored)
        ]
        versions = {**stored.versions, **found}
        newer = self if self.revision > stored.revision else stored
        return replace(
            newer,
            versions=versions,
            labels={**newer.labels, "latest": max(versions)},
            highest=max(self.highest, stored.highest),
            conflicts=tuple(dict.fromkeys([*stored.conflicts, *clashes]))[-_MAX_NOTES:],
        )

    def _clashes(self, other: "Catalog") -> list[int]:
        shared = self.versions.keys() & other.versions.keys()
        return sorted(n for n in shared if self.versions[n].digest != other.versions[n].digest)

    def to_json(self) -> str:
        versions = [
            {
                "number": number,
                "digest": version.digest,
                "architecture": version.manifest.architecture,
                "game": version.manifest.game,
                "algorithm": version.manifest.algorithm,
                "size": version.size,
                "created": version.created,
                "notes": version.notes,
            }
            for number, version in sorted(self.versions.items())
        ]
        own = {"signature": self.signature.to_json(), "versions": versions}
        return json.dumps({"format": STORE_FORMAT, **vars(self), **own})

    @classmethod
    def from_json(cls, text: str | bytes, where: str) -> "Catalog":
        try:
            document = json.loads(text)
            check_format(document["format"], where)
            signature = Signature.from_json(document["signature"])
            versions = {v["number"]: _version(v, signature) for v in document["versions"]}
            plain = ("labels", "gated", "pinned", "highest", "revision")
            return cls(
                signature,
                versions,
                origins=tuple(document["origins"]),
                conflicts=tuple(document["conflicts"]),
                **{name: document[name] for name in plain},
            )
        except (ValueError, KeyError, TypeError) as error:
            raise Unavailable(f"{where} is damaged: {error!r}") from None


def _version(entry: Mapping[str, Any], signature: Signature) -> Version:
    manifest = Manifest(signature, entry["architecture"], entry["game"], entry["algorithm"])
    return Version(
        entry["number"], entry["digest"], manifest, entry["size"], entry["created"], entry["notes"]
    )

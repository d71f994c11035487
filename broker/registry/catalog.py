"""A run's versions, labels and settings, as one immutable document. Nothing here does I/O.

The same JSON stands in Redis and in the model's folder, so either can restore the other.
"""

import hashlib
import json
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, Literal

import msgspec

from broker.wire.errors import BadRequest, Unavailable, UnknownVersion
from broker.wire.keys import check_name
from broker.wire.messages import check_version
from broker.wire.signature import Signature

STORE_FORMAT = 1
KEEP_NEWEST = 8
MAX_LABELS = 32
MAX_NOTES = 100
FROM = "from:"  # what the origin of a `--from` starts with
SEARCHES = {"alphazero": True, "reinforce": False}
"""Whether self-play searches, where only an algorithm's name is known. A run stores its own."""
OWN_LOOP = "own loop"
"""The algorithm of a run that is trained through `workers.Trainer`. No class has such a name."""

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
    softmax: bool | None = field(default=None, compare=False)  # the first release would drop it
    """Whether its policy is probabilities rather than logits, if that is known."""
    planes: str | None = field(default=None, compare=False)
    """Where its input has a game's planes: first, last, or auto for where the shapes say. None,
    of the built-in network and the first release, is auto with no warning where they do not."""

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
    origins: digests of all that roles were ever started with.
    conflicts: sentences about numbers that have meant two digests.
    run: tells this history from every other under the same name.
    head: the number that training continues from, and that `current` follows.
    trials: the numbers that were only put under a label, and that nothing follows.
    overruled: the stretches of the line that gave way to weights put in by hand, each with its head
        first. A rollback can return to them until those weights are accepted.
    started: the origin of the head, if a role was started with it; else empty.
    settings: the options that the run was given, by name.
    changes: [old, new] of the settings that the next version is to note.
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
    run: str = ""
    head: int = -1
    trials: tuple[int, ...] = ()
    overruled: tuple[tuple[int, ...], ...] = ()
    started: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    changes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def mode(self) -> Mode:
        return "pinned" if self.pinned else "gated" if self.gated else "auto"

    @property
    def latest(self) -> Version:
        return self.versions[max(self.versions)]

    @property
    def line(self) -> list[Version]:
        """All but the trials: the head, and then the others from the newest back."""
        numbers = sorted(self.versions, key=lambda n: (n == self.head, n), reverse=True)
        return [self.versions[n] for n in numbers if n == self.head or n not in self.trials]

    @property
    def trained(self) -> bool:
        """Whether a trainer has made weights for it, or was told to go on from some."""
        made = any(v.manifest.algorithm or v.notes.get("steps") for v in self.line)
        return made or any(origin.startswith(FROM) for origin in self.origins)

    @property
    def game(self) -> str | None:
        return self.settings.get("game") or self.line[0].manifest.game

    @property
    def planes(self) -> str | None:
        """As `Manifest.planes`, for all of its versions."""
        head = self.line[0].manifest
        return None if head.deterministic else self.settings.get("planes") or head.planes

    @property
    def algorithm(self) -> str | None:
        """The name of what trains it. The first release stored that only in each version."""
        made = (version.manifest.algorithm for version in self.line if version.notes.get("steps"))
        return self.settings.get("algorithm") or next(made, None)

    def describe(self) -> str:
        steps = max(version.notes.get("steps", 0) for version in self.line)
        return f"run {self.run} (versions up to {self.highest}, {steps} steps)"

    def with_digest(self, digest: str) -> Version | None:
        kept = (*self.line, *self.versions.values())
        return next((version for version in kept if version.digest == digest), None)

    def is_same_run(self, other: "Catalog") -> bool:
        """A shared version counts too, since the first release stored no run's name."""
        shared = (other.versions.get(n) == version for n, version in self.versions.items())
        return self.run == other.run or any(shared)

    def resolve(self, wanted: int | str | None = None) -> Version:
        """The version for a number, a label or `current~N`; `current` by default."""
        wanted = check_version("current" if wanted is None else wanted)
        number = self.labels.get(wanted) if isinstance(wanted, str) else wanted
        if isinstance(wanted, str) and "~" in wanted:
            older = sorted(n for n in self.versions if n <= self.labels["current"])
            number = older[max(0, len(older) - 1 - int(wanted[8:]))] if older else None
        if number is None or number not in self.versions:
            raise no_such_version(wanted, self.versions, self.labels)
        return self.versions[number]

    def check_signature(self, signature: Signature, model: str) -> None:
        if signature != self.signature:
            raise BadRequest(
                f"a model's signature never changes: {model!r} is [{self.signature}], and this is "
                f"[{signature}]; use another name, or set the run aside with `up --fresh` "
                "or `remove`"
            )

    def adding(self, version: Version) -> "Catalog":
        """With a newest version, which is a trial until it leads. The first leads at once."""
        number = version.number
        return replace(
            self,
            versions={**self.versions, number: version},
            labels={"current": number, "previous": number, **self.labels, "latest": number},
            highest=number,
            run=self.run or _name_run(version),
            head=self.head if self.versions else number,
            trials=(*self.trials, number) if self.versions else (),
        )

    def leading(self, number: int, started: str = "") -> "Catalog":
        """With another head."""
        trials = tuple(n for n in self.trials if n != number)
        return replace(self, head=number, trials=trials, started=started)

    def overruling(self, number: int) -> "Catalog":
        """With a head that was chosen by hand, and a way back to the one before."""
        if number == self.head:
            return self.leading(number)
        others = {number, *chain(*self.overruled)}
        stretch = tuple(version.number for version in self.line if version.number not in others)
        return replace(self.leading(number), overruled=(*self.overruled, stretch))

    def returning_to(self, number: int) -> "Catalog":
        """For a version of the line. If it was overruled, all that led since becomes a trial."""
        for place, stretch in enumerate(self.overruled):
            if number in stretch:
                head = next(n for n in stretch if n in self.versions)
                rejected = self.versions.keys() - chain(*self.overruled[: place + 1])
                trials, earlier = tuple(sorted(rejected)), self.overruled[:place]
                return replace(self.leading(head), trials=trials, overruled=earlier)
        return self.accepting()

    def accepting(self) -> "Catalog":
        """With the head's lead beyond a rollback."""
        return replace(self, overruled=())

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
        """With `current` at the head, if it moves by itself."""
        return self.labelling("current", self.head) if self.mode == "auto" else self

    def noting_origin(self, origin: str) -> "Catalog":
        others = (known for known in self.origins if known != origin)
        return replace(self, origins=(*others, origin)[-MAX_NOTES:])

    def setting(self, given: Mapping[str, Any]) -> "Catalog":
        """With these settings in place of its own. None takes one away."""
        changes = dict(self.changes)
        for name, new in given.items():
            old = changes.pop(name, [self.settings.get(name)])[0]
            if old != new and (old is not None or self.trained):
                changes[name] = [old, new]
        settings = {n: v for n, v in {**self.settings, **given}.items() if v is not None}
        return replace(self, settings=settings, changes=changes)

    def pruned(self, pinned: Collection[int] = ()) -> "Catalog":
        """Keep the labelled, the newest, and four in each doubling of age beyond those."""
        needed = {*sorted(self.versions)[-KEEP_NEWEST:], *self.labels.values(), self.head, *pinned}
        needed.update(self.overruled[-1][:1] if self.overruled else ())

        def kept(number: int) -> bool:
            stride = 1 << max(0, (self.highest - number).bit_length() - 3)
            return number in needed or number % stride == 0

        versions = {n: version for n, version in self.versions.items() if kept(n)}
        stretches = (tuple(filter(kept, stretch)) for stretch in self.overruled)
        trials, overruled = tuple(filter(kept, self.trials)), tuple(filter(None, stretches))
        return replace(self, versions=versions, trials=trials, overruled=overruled)

    def to_json(self) -> str:
        versions = [_stored(version) for _, version in sorted(self.versions.items())]
        own = {"signature": self.signature.to_json(), "versions": versions}
        return json.dumps({"format": STORE_FORMAT, **vars(self), **own})

    @classmethod
    def from_json(cls, text: str | bytes, where: str) -> "Catalog":
        try:
            document = json.loads(text)  # msgspec's own parser refuses a loss of NaN
            check_format(document["format"], where)
            shared = {"signature": Signature.from_json(document["signature"])}
            entries = [entry | {"manifest": entry | shared} for entry in document["versions"]]
            versions = {v.number: v for v in msgspec.convert(entries, list[Version])}
            document = _first_release_defaults(versions, document["origins"]) | document
            stored = {each.name: document[each.name] for each in fields(cls)}
            return msgspec.convert(stored | shared | {"versions": versions}, cls)
        except (ValueError, KeyError, TypeError) as error:
            raise Unavailable(f"{where} is damaged: {error!r}") from None


def no_such_version(
    wanted: int | str | None, numbers: Iterable[int], labels: Iterable[str]
) -> UnknownVersion:
    kept = f"versions: {', '.join(map(str, sorted(numbers)))}; labels: {', '.join(labels)}"
    return UnknownVersion(f"no version {wanted!r} is kept; {kept}")


def _stored(version: Version) -> dict[str, Any]:
    """Flat, and without the signature, which the catalog has once for all."""
    entry = vars(version) | vars(version.manifest)
    return {name: value for name, value in entry.items() if name not in ("manifest", "signature")}


def _name_run(first: Version) -> str:
    mark = hashlib.sha256(f"{first.created!r} {first.digest}".encode()).hexdigest()[:6]
    return time.strftime(f"%Y%m%d-%H%M-{mark}", time.gmtime(first.created))


def _first_release_defaults(versions: Mapping[int, Version], origins: list[str]) -> dict[str, Any]:
    """What a catalog implies that was written before these were stored."""
    head = versions[max(versions)]
    own = () if head.notes else (head.digest, head.manifest.digest(b""))
    return {
        "run": _name_run(versions[min(versions)]),
        "head": head.number,
        "trials": [],
        "overruled": [],
        "started": next((origin for origin in origins if origin in own), ""),
        "settings": {},
        "changes": {},
    }

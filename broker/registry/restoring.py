"""Mending Redis's catalog from a survivor's copy. Two runs are never mixed."""

from collections.abc import Callable
from dataclasses import replace

from broker.registry.catalog import MAX_NOTES, Catalog, Version

Held = Callable[[Version], bool]


def restored(known: Catalog, stored: Catalog | None, held: Held) -> Catalog | None:
    """`stored`, with what it has lost of `known`, as far as the survivor has `held` the weights."""
    if stored is None or (stored.revision == 0 and known.revision > 0):
        return _whole(known, held) or stored  # a fresh seed has learnt nothing, so it gives way
    if known.revision == 0 == stored.revision and not known.is_same_run(stored):
        return replace(stored, settings={**known.settings, **stored.settings})
    if known.revision == 0 or not known.is_same_run(stored):
        return stored
    return _merged(known, stored, held)


def clashes(ours: Catalog, theirs: Catalog) -> list[int]:
    """The numbers that mean other weights in each."""
    shared = ours.versions.keys() & theirs.versions.keys()
    return sorted(n for n in shared if ours.versions[n].digest != theirs.versions[n].digest)


def merging_loses(known: Catalog, stored: Catalog, parted: int) -> bool:
    """Whether both have changed since the revision `parted`, and the later lacks what was published
    or labelled by hand in the other."""
    if stored.revision <= parted:
        return False
    if stored.revision <= known.revision:
        return not stored.labels.keys() <= known.labels.keys()
    moving = ("latest", "previous") if known.pinned else ("latest", "previous", "current")
    given = {(label, n) for label, n in known.labels.items() if label not in moving}
    is_pruned = known.highest < stored.highest and known.highest not in stored.versions
    return is_pruned or not given <= stored.labels.items()


def _whole(known: Catalog, held: Held) -> Catalog | None:
    found = {n: version for n, version in known.versions.items() if held(version)}
    if not found:
        return None
    kept = replace(known, versions=found)
    head = (kept.line or [kept.latest])[0].number
    # These three must always name a version.
    mended = {name: head for name in ("current", "previous") if known.labels[name] not in found}
    kept = replace(kept, labels={**known.labels, **mended, "latest": max(found)})
    return kept if head == known.head else kept.leading(head)


def _merged(known: Catalog, stored: Catalog, held: Held) -> Catalog:
    conflicts = [
        f"version {n} has meant two digests: {stored.versions[n].digest[:12]} is kept, and "
        f"{known.versions[n].digest[:12]} was lost by Redis"
        for n in clashes(known, stored)
    ]
    # Else what Redis lacks, it has pruned.
    forgot = stored.revision <= known.revision or stored.highest < known.highest or conflicts
    lost = {n: v for n, v in known.versions.items() if forgot and n not in stored.versions}
    found = {n: version for n, version in lost.items() if held(version)}
    versions = {**stored.versions, **found}
    newer = known if known.revision > stored.revision else stored
    ahead = known if known.highest > stored.highest else newer
    leader = ahead if ahead.head in versions else stored
    return replace(
        newer,
        versions=versions,
        labels={**newer.labels, "latest": max(versions)},
        highest=max(known.highest, stored.highest),
        conflicts=tuple(dict.fromkeys([*stored.conflicts, *conflicts]))[-MAX_NOTES:],
        head=leader.head,
        overruled=leader.overruled,
        started=leader.started,
        trials=tuple(sorted({*newer.trials, *(n for n in known.trials if n in found)})),
    )

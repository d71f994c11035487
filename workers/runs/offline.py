"""A run whose fleet is stopped: changing and describing it in its folder alone."""

import json
import time
from dataclasses import replace

from broker.registry.catalog import Catalog
from broker.registry.editing import Change, Editor
from broker.registry.lease import Lease
from broker.wire.errors import ModelError, UnknownModel
from workers.report.observer import Report
from workers.report.ratings import parse_ratings
from workers.report.snapshot import Snapshot
from workers.runs.folder import ModelFolder


class FolderEditor(Editor):
    """Its changes are later than any that Redis has, so they win when the two next meet."""

    def __init__(self, folder: ModelFolder) -> None:
        self.model, self._folder = folder.model, folder

    def find(self) -> Catalog | None:
        return self._folder.catalog()

    def _existing(self, catalog: Catalog | None) -> Catalog:
        if catalog is None:
            raise UnknownModel(f"there is no run in {self._folder.path}")
        return catalog

    def _update(
        self, change: Change, weights: bytes = b"", lease: Lease | None = None, seed: bool = False
    ) -> Catalog:
        change(self.find())  # a mistake makes no folder
        with self._folder.lock():
            old = self.find()
            if (new := change(old)) == old:
                return new
            new = replace(new.pruned(), revision=max(new.revision + 1, time.time_ns() // 1000))
            self._folder.write(new, lambda version: _only(weights, version.holds(weights)))
            return new


def _only(weights: bytes, are_wanted: bool) -> bytes:
    if not are_wanted:
        raise ModelError("the weights of an older version are missing")
    return weights


def report_on(folder: ModelFolder, catalog: Catalog) -> Report:
    warnings = []
    try:
        rated = json.loads(folder.ratings.read_bytes()) if folder.ratings.exists() else None
        ratings = parse_ratings(rated)
    except ValueError as error:
        ratings, warnings = [], [f"its ratings cannot be read: {error}"]
    snapshot = Snapshot(
        folder.model,
        run=catalog.run,
        settings=catalog.settings,
        game=catalog.game,
        algorithm=catalog.algorithm,
        versions=sorted(catalog.versions),
        labels=catalog.labels,
        mode=catalog.mode,
        conflicts=catalog.conflicts,
        warnings=warnings,
        ratings=ratings,
    )
    stopped = f"it is not running; this is what {folder.path} holds"
    problems = [stopped, *catalog.conflicts, *warnings]
    report = Report.between(snapshot, snapshot)
    return replace(report, problems=problems)

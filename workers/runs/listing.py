"""A catalog as the version commands print it."""

import json
import time
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from broker.registry.catalog import Catalog, Version

_MODES = {
    "auto": "it follows the leading version",
    "gated": "the arena moves it",
    "pinned": "it is pinned until `promote --release`",
}


def describe_label(catalog: Catalog, label: str) -> str:
    mode = f"; {_MODES[catalog.mode]}" if label == "current" else ""
    return f"{label} is version {catalog.labels[label]}{mode}"


def print_versions(model: str, catalog: Catalog, *, as_json: bool) -> None:
    rows = [_describe(version, catalog) for _, version in sorted(catalog.versions.items())]
    if as_json:
        summary: dict[str, Any] = {"model": model, "mode": catalog.mode, "labels": catalog.labels}
        summary |= {"run": catalog.run, "settings": catalog.settings}
        print(json.dumps(summary | {"versions": rows, "conflicts": catalog.conflicts}, indent=2))
        return
    columns = ("version", "labels", "created", "digest", "network", "steps", "episodes", "losses")
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in _cells(row)))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a line for each version, for grep
    console.print(table)
    for line in (describe_label(catalog, "current"), *catalog.conflicts):
        console.print(Text(line))


def _describe(version: Version, catalog: Catalog) -> dict[str, Any]:
    return {
        "number": version.number,
        "digest": version.digest,
        "labels": [label for label, number in catalog.labels.items() if number == version.number],
        "created": version.created,
        "size": version.size,
        "architecture": version.manifest.architecture,
        "game": version.manifest.game,
        "algorithm": version.manifest.algorithm,
        "notes": version.notes,
    }


def _cells(row: dict[str, Any]) -> tuple[object, ...]:
    network, notes = row["architecture"], row["notes"]
    return (
        row["number"],
        ", ".join(row["labels"]),
        time.strftime("%m-%d %H:%M", time.localtime(row["created"])),
        row["digest"][:8],
        "{blocks}x{filters}".format_map(network) if "blocks" in network else network.get("kind"),
        notes.get("steps", ""),
        notes.get("episodes", ""),
        ", ".join(f"{name} {loss:.3f}" for name, loss in notes.get("losses", {}).items()),
    )

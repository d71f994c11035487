"""A model's loss curves. Versions note their losses, and a report keeps them past pruning."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from broker.registry.catalog import Catalog
from broker.registry.directory import Directory
from broker.wire.errors import FleetError

_REPORT, _FORMAT = "losses", 1
_MAX_POINTS = 200

Curve = dict[int, dict[str, float]]
"""The losses, by name, at each of some training steps, in order."""


def read_losses(directory: Directory, model: str, catalog: Catalog) -> Curve:
    """After a wipe it starts from the versions that were restored."""
    noted = _curve([version.notes for version in catalog.versions.values()])
    try:
        posted = _curve(directory.report(model, _REPORT)["points"])
    except (KeyError, TypeError, ValueError):
        posted = {}
    last = max(noted, default=-1)  # a later step is of a history that was lost
    return {step: losses for step, losses in sorted((posted | noted).items()) if step <= last}


def post_losses(directory: Directory, model: str, catalog: Catalog) -> None:
    """For the trainer, after it publishes. A point that fails now goes with the next."""
    with suppress(FleetError):
        curve = read_losses(directory, model, catalog)
        points = [{"steps": step, "losses": curve[step]} for step in _thinned(list(curve))]
        directory.post(model, _REPORT, {"format": _FORMAT, "points": points})


def _curve(points: list[Mapping[str, Any]]) -> Curve:
    curve: Curve = {}
    for point in points:
        match point:
            case {"steps": int(step), "losses": dict(losses)} if losses:
                curve[step] = {n: v for n, v in losses.items() if isinstance(v, int | float)}
    return curve


def _thinned(steps: list[int]) -> list[int]:
    """Drop the most crowded, so that a long run is covered evenly from its first step."""
    while len(steps) > _MAX_POINTS:
        del steps[min(range(1, len(steps) - 1), key=lambda n: steps[n + 1] - steps[n - 1])]
    return steps

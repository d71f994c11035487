"""A run's stored settings, as the limits that workers post for clients."""

from dataclasses import replace

from broker.registry.catalog import Catalog
from broker.registry.directory import Limits
from workers.runs.settings import Given

_UNITS = {
    "max_backlog": ("max_backlog", 1),
    "max_episode_backlog": ("max_episode_backlog", 1),
    "max_message_mb": ("max_message_bytes", 1 << 20),
}


def limits_under(limits: Limits, options: Given) -> Limits:
    stated = {name: _UNITS[name] for name in _UNITS.keys() & options.keys()}
    return replace(limits, **{field: options[n] * unit for n, (field, unit) in stated.items()})


def limits_to_inherit(catalog: Catalog, posted: Limits) -> Given:
    """The first release kept a worker's limits only where it posted them."""
    stated = {n: divmod(getattr(posted, field), unit) for n, (field, unit) in _UNITS.items()}
    return {
        name: limit
        for name, (limit, remainder) in stated.items()
        if name not in catalog.settings
        and not remainder
        and limits_under(Limits(), {name: limit}) != Limits()
    }


def largest_episode(catalog: Catalog) -> int:
    """In bytes, or 0 if none is stored. One that waits may have met an earlier, higher limit."""
    default = Limits.max_message_bytes >> 20
    limits = catalog.changes.get("max_message_mb") or [catalog.settings.get("max_message_mb", 0)]
    return int(max(default if limit is None else limit for limit in limits)) << 20

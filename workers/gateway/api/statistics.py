"""Triton's statistics, from the workers' heartbeats: of all callers, through any gateway."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from typing import Any

from broker import FleetError, ModelInfo
from broker.client.session import in_thread
from broker.registry.bumps import send_bump
from broker.registry.presence import stats_of
from broker.registry.stats import VersionStats, WorkerStats
from workers.gateway.context import Context

_PAUSES = (0.002, 0.004, 0.01, 0.03, 0.1, 0.25, 0.25, 0.25, 0.25)  # past a heartbeat's second


async def up_to_date(context: Context, info: ModelInfo) -> ModelInfo:
    """With a newer heartbeat of each worker: a tool takes differences over less than a second."""
    earlier = _heartbeats(info)
    with suppress(FleetError):  # a Redis user that may not publish waits for the regular ones
        await in_thread(send_bump, context.transport, info.name)
    for pause in _PAUSES:
        if not earlier & _heartbeats(info):
            break
        await asyncio.sleep(pause)
        info = await context.models.registered(info.name, afresh=True)
    return info


def by_version(info: ModelInfo, only: int | None) -> list[dict[str, Any]]:
    """Without `only`: the current version, and each that a live worker has counted."""
    shares: dict[int, list[VersionStats]] = defaultdict(list)
    for worker in stats_of(info.members, WorkerStats).values():
        for share in worker.by_version:
            shares[share.version].append(share)
    numbers = sorted({info.labels["current"], *shares}) if only is None else [only]
    return [_entry(info.name, number, shares[number]) for number in numbers]


def _heartbeats(info: ModelInfo) -> set[tuple[str, float]]:
    return {(worker.id, worker.status.seconds) for worker in info.workers}


def _entry(model: str, version: int, shares: list[VersionStats]) -> dict[str, Any]:
    def total(field: str, unit: float = 1) -> int:
        return max(0, min(round(unit * sum(getattr(share, field) for share in shares)), 2**63))

    def duration(count: str, seconds: str) -> dict[str, int]:
        return {"count": total(count), "ns": total(seconds, 1e9)}

    # A batch is timed as a whole, and perf_analyzer wants one count for its three stages.
    untimed, no_cache = {"count": total("started"), "ns": 0}, {"count": 0, "ns": 0}
    return {
        "name": model,
        "version": str(version),
        "last_inference": round(1000 * max([0, *(share.last_batch for share in shares)])),
        "inference_count": total("rows"),
        "execution_count": total("batches"),
        "inference_stats": {
            "success": duration("successes", "success_seconds"),
            "fail": duration("failures", "failure_seconds"),
            "queue": duration("started", "queue_seconds"),
            "compute_input": untimed,
            "compute_infer": duration("started", "compute_seconds"),
            "compute_output": untimed,
            "cache_hit": no_cache,
            "cache_miss": no_cache,
        },
        "batch_stats": [],
    }

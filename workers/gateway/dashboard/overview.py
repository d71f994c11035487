"""The dashboard's figures: one look at the fleet a second, and none while nobody watches."""

import asyncio
import copy
import math
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from broker.client.session import in_thread
from broker.registry.catalog import Catalog
from broker.registry.directory import Directory
from broker.registry.stats import WorkerStats
from broker.registry.store import Registry
from broker.wire.errors import Disconnected, FleetError, Unavailable
from workers.gateway.answers import encode
from workers.gateway.context import Context
from workers.gateway.dashboard.board import why_no_board
from workers.gateway.dashboard.pages import COMPRESSED
from workers.gateway.model_cache import Entry
from workers.process.logs import printable
from workers.report.losses import read_losses
from workers.report.observer import Observer, Report
from workers.report.remedies import first_worker
from workers.report.text import facts

_FRESH_SECONDS = 1.0
_WINDOW_SECONDS = 10.0
_TWO_BEATS = 1.5  # seconds; until then, rates and problems would be of a process's whole life
_NO_HISTORY: dict[str, Any] = {"versions": [], "losses": []}


class Overview:
    def __init__(self, context: Context) -> None:
        self._context, self._directory = context, Directory(context.transport)
        self._look: asyncio.Task[bytes] | None = None
        self._looked = -math.inf
        self._start_watching()

    def routes(self) -> list[Route]:
        return [Route("/dashboard/fleet", self.show, middleware=COMPRESSED)]

    async def show(self, request: Request) -> Response:
        if trouble := self._context.models.trouble:
            raise copy.copy(trouble)
        age = time.monotonic() - self._looked
        if self._look is None or (self._look.done() and age >= _FRESH_SECONDS):
            if age > _WINDOW_SECONDS:
                self._start_watching()
            self._looked = time.monotonic()
            self._look = asyncio.create_task(self._look_at_fleet())
        document = await asyncio.shield(self._look)
        return Response(document, 200, {"Cache-Control": "no-store"}, "application/json")

    def _start_watching(self) -> None:
        self._observer = Observer(self._context.transport, _WINDOW_SECONDS)
        self._since = time.monotonic()

    async def _look_at_fleet(self) -> bytes:
        models = self._context.models
        entries = await models.entries()
        away = {name: entry for name, entry in entries.items() if models.is_away(name)}
        return await in_thread(self._read, list(entries), away)

    def _read(self, names: list[str], away: Mapping[str, Entry]) -> bytes:
        measured = time.monotonic() - self._since >= _TWO_BEATS
        models = [self._try_model(name, away.get(name), measured) for name in names]
        start = None if models else first_worker(self._context.transport).strip("`")
        return encode({"time": time.time(), "measured": measured, "models": models, "start": start})

    def _try_model(self, name: str, trouble: Entry | None, measured: bool) -> dict[str, Any]:
        """A model whose shard is away shows as that one problem."""
        if trouble is None:
            try:
                return self._model(self._observer.look(name), measured) | self._history(name)
            except FleetError as error:
                trouble = error
        return self._model(Report.unseen(name, trouble), True) | _NO_HISTORY

    def _model(self, report: Report, measured: bool) -> dict[str, Any]:
        now, said = report.snapshot, dict(facts(report))
        if not now.is_seen:
            said = dict.fromkeys(("learning", "bottleneck"), "unknown: the model cannot be seen")
        return {
            "name": now.model,
            "game": now.game,
            "no_board": why_no_board(now.game, self._context.settings.games),
            "problems": [printable(problem) for problem in report.problems if measured],
            "learning": said.get("learning"),
            "bottleneck": said.get("bottleneck"),
            "rates": asdict(report.rates),
            "backlog": now.backlog,
            "workers": [_worker(*worker) for worker in now.running(WorkerStats).items()],
            "roles": {r: said[r] for r in ("trainer", "self-play", "arena") if r in said},
            "sides": [printable(side) for side in now.sides],
            "ratings": now.ratings,
            "rated_at": said.get("rated at"),
            "mode": now.mode,
            "labels": list(now.labels.items()),
        }

    def _history(self, model: str) -> dict[str, Any]:
        if (catalog := self._catalog(model)) is None:
            return _NO_HISTORY
        versions = [
            {"number": n, "digest": v.digest, "created": v.created, "steps": v.notes.get("steps")}
            for n, v in sorted(catalog.versions.items(), reverse=True)
        ]
        losses = read_losses(self._directory, model, catalog)
        return {"versions": versions, "losses": list(losses.items())}

    def _catalog(self, model: str) -> Catalog | None:
        try:
            return Registry(self._context.transport, model).find()
        except Disconnected:
            raise
        except Unavailable:  # it is damaged or closed to this login, as the problems say
            return None


def _worker(id: str, worker: WorkerStats) -> dict[str, Any]:
    return {
        "id": id,
        "state": printable(worker.state),
        "version": worker.version,
        "runtime": printable(worker.runtime or ""),
    }

"""The raw records of a learning run: taking them while `plyfleet up` runs, and reading them back.

In the output folder: up.log; heartbeats.jsonl, a line for each look at the fleet; snapshots/,
the weights of `current` at a few moments; and data/, the fleet's own folder.
Times count from the launch of `up`, so they include its start.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.serving.servers import ROOT
from broker import BadRequest, FleetError, Unavailable
from broker.connection.addresses import recorded_url
from broker.connection.transport import Transport
from broker.registry.catalog import Catalog, Version
from broker.registry.directory import Directory
from broker.registry.store import Registry
from workers.models.formats.files import export

_MOMENTS = (0, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)  # as shares of the run
_LOOK_SECONDS = 1.0


class Snapshot(NamedTuple):
    """path: of the weights."""

    minutes: float
    version: Version
    path: Path


class _Recorder:
    def __init__(self, transport: Transport, model: str, minutes: float, out: Path) -> None:
        self._model, self._out, self._started = model, out, time.monotonic()
        self._directory, self._registry = Directory(transport), Registry(transport, model)
        self._moments = [share * minutes for share in _MOMENTS]
        self._held: tuple[Catalog, bytes] | None = None

    @property
    def minutes(self) -> float:
        return (time.monotonic() - self._started) / 60

    def look(self) -> None:
        # What was read before a moment is saved for it, so no version is credited too early.
        if self._moments and self.minutes >= self._moments[0]:
            self.save_snapshot()
        with suppress(FleetError):  # `up` is starting or stopping
            members = [asdict(member) for member in self._directory.members(self._model)]
            with (self._out / "heartbeats.jsonl").open("a") as file:
                print(json.dumps({"minutes": self.minutes, "members": members}), file=file)
            catalog = self._registry.catalog()
            current = catalog.resolve()
            if not self._held or current.number not in self._held[0].versions:
                alone = replace(catalog, versions={current.number: current})
                self._held = alone, self._registry.weights(current)

    def save_snapshot(self) -> None:
        if self._held and self._moments:
            (catalog, weights), minutes = self._held, min(self._moments.pop(0), self.minutes)
            path = self._out / "snapshots" / f"{round(minutes * 60_000):08}.weights"
            path.write_bytes(weights)
            described = {"minutes": minutes, "catalog": catalog.to_json()}
            path.with_suffix(".json").write_text(json.dumps(described))


def _up(model: str, options: Sequence[str], data: Path, root: Path, log: Any) -> subprocess.Popen:
    """Of the code under `root`, with nothing in its environment that would change a default."""
    arguments = ["up", "--model", model, "--selfplay", *options, f"--data-dir={data}", "--port=0"]
    usual = {name: value for name, value in os.environ.items() if not name.startswith("PLYFLEET_")}
    command, environment = [sys.executable, "-P", "-m", "cli"], usual | {"PYTHONPATH": str(root)}
    return subprocess.Popen([*command, *arguments], stdout=log, stderr=log, env=environment)


def warm_up(model: str, options: Sequence[str], root: Path) -> None:
    """Run until games come, so that no clock runs while a checkout compiles its search."""
    with (
        tempfile.TemporaryDirectory() as out,
        Path(out, "up.log").open("w") as log,
        _up(model, [*options, "--no-trainer"], Path(out, "data"), root, log) as up,
        Transport(_url_of(up, Path(out))) as transport,
    ):
        while up.poll() is None:
            time.sleep(_LOOK_SECONDS)
            with suppress(FleetError):
                if Directory(transport).info(model).episode_backlog:
                    up.terminate()
                    up.wait()


def record(
    model: str, options: Sequence[str], minutes: float, out: Path, root: Path = ROOT
) -> None:
    if (out / "data").exists():
        raise BadRequest(f"{out} holds an earlier run; remove it, or use --only judge or --out")
    (out / "snapshots").mkdir(parents=True, exist_ok=True)
    print(f"training for {minutes:g} minutes; see {out / 'up.log'}", flush=True)
    with (
        (out / "up.log").open("w") as log,
        _up(model, [*options, f"--minutes={minutes}"], out / "data", root, log) as up,
        Transport(_url_of(up, out)) as transport,
    ):
        recorder = _Recorder(transport, model, minutes, out)
        try:
            while up.poll() is None:
                recorder.look()
                time.sleep(_LOOK_SECONDS)
        finally:
            up.terminate()
        recorder.save_snapshot()
    if up.returncode:
        raise Unavailable(f"`up` ended with status {up.returncode}; see {out / 'up.log'}")


def read_snapshots(out: Path) -> list[Snapshot]:
    snapshots = []
    for path in sorted(out.glob("snapshots/*.json")):
        described = json.loads(path.read_text())
        version = Catalog.from_json(described["catalog"], str(path)).latest
        snapshots.append(Snapshot(described["minutes"], version, path.with_suffix(".weights")))
    if not snapshots:
        raise BadRequest(f"{out} holds no run; leave out --only judge")
    # A version that was `current` at several moments is measured at the first, and at the end.
    pairs = zip([None, *snapshots], snapshots[:-1], strict=False)
    changed = [now for before, now in pairs if not before or before.version != now.version]
    return [*changed, snapshots[-1]]


def exported(snapshot: Snapshot) -> Path:
    if not (file := snapshot.path.with_suffix(".tflite")).exists():
        export(snapshot.version, snapshot.path.read_bytes(), file)
    return file


def read_progress(out: Path) -> list[dict[str, Any]]:
    """Totals at each look. A process that has ended still counts with what it last said."""
    said: dict[str, dict[str, Any]] = {"selfplay": {}, "trainer": {}}
    progress = []
    for line in (out / "heartbeats.jsonl").read_text().splitlines():
        look = json.loads(line)
        for member in look["members"]:
            said.get(member["role"], {})[member["id"]] = member["stats"]
        actors, trainers = said["selfplay"].values(), list(said["trainer"].values())
        trainer = trainers[-1] if trainers else {}
        progress.append(
            {
                "minutes": round(look["minutes"], 3),
                "games": sum(actor["games"] for actor in actors),
                "positions": sum(actor["positions"] for actor in actors),
                "simulations": sum(actor.get("simulations", 0) for actor in actors),
                "steps": trainer.get("steps", 0),
                "version": trainer.get("version"),
                "losses": trainer.get("losses", {}),
            }
        )
    return progress


def _url_of(up: subprocess.Popen, out: Path) -> str:
    while not (url := recorded_url(out / "data")):
        if up.poll() is not None:
            raise Unavailable(f"`up` did not start; see {out / 'up.log'}")
        time.sleep(0.05)
    return url

"""plyfleet beside the peers, each at the best of a few settings for the load."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from statistics import median

from benchmarks.serving.networks import Network
from benchmarks.serving.perceptron import Perceptron
from benchmarks.serving.runs import Figures, fresh_seeds, in_turn, medians, ratios, time_run
from benchmarks.serving.servers import Server, Setting, start_fleet, start_peer
from workers.bench.client_pool import ClientPool

MODELS = {"tictactoe": "Tic-tac-toe", "tablut": "Tablut"}
DTYPES = {"float32": "Perceptron, exact dtype", "uint8": "Perceptron, uint8 converted"}
SERVERS = ("plyfleet", "gateway", "mosec", "litserve", "pipes", "fastapi")
_ORDER = ("mosec off", "plyfleet", "mosec on", "litserve", "gateway", "pipes", "fastapi")
_SLOW_ROUNDS = {"litserve": 3, "gateway": 3, "pipes": 3, "fastapi": 2}
_TRIAL_SHARE = 0.3  # of a run's length
_SURVIVORS = (3, 2, 1)  # of each trial
_GATEWAY = Setting("gateway")


@dataclass(frozen=True)
class Shape:
    """batches: the sizes, in requests, that are worth trying for a peer's batches."""

    title: str
    clients: int
    rows: int
    batches: tuple[int, ...]
    in_flight: int = 0


LOADS = {
    "1x1": Shape("1 client of 1 row", 1, 1, (2,)),
    "32x1": Shape("32 processes of 1 row", 32, 1, (8, 16, 32)),
    "4x64": Shape("4 processes of 64 rows", 4, 64, (2, 4)),
    "async": Shape("asyncio, 256 one-row calls", 1, 1, (32, 64, 128), in_flight=256),
}
BLOCKING = [name for name, shape in LOADS.items() if not shape.in_flight]


def candidates(shape: Shape, servers: list[str]) -> dict[str, list[Setting]]:
    """For each line of the results, the settings to choose from."""
    both = (False, True)
    lines = {name: [Setting(name)] for name in SERVERS if name != "mosec"} | {
        "mosec off": [Setting("mosec", lean=lean) for lean in both],
        "mosec on": [Setting("mosec", batch, 1, lean) for batch in shape.batches for lean in both],
    }
    lines["litserve"] += [Setting("litserve", 64, wait_ms) for wait_ms in (0, 2)]
    if shape.clients != 32:
        del lines["gateway"]
    return {n: lines[n] for n in _ORDER if n in lines and lines[n][0].server in servers}


def compare(pool: ClientPool, options) -> list[dict]:
    return _cases(pool, map(Network, options.models), options)


def dtypes(pool: ClientPool, options) -> list[dict]:
    """Beside mosec alone, on the perceptron, with blocking clients."""
    narrowed = copy(options)
    narrowed.servers = [name for name in options.servers if name in ("plyfleet", "mosec")]
    narrowed.loads = [name for name in options.loads if name in BLOCKING]
    return _cases(pool, (Perceptron(dtype, options.out) for dtype in DTYPES), narrowed)


def _cases(pool: ClientPool, networks: Iterable[Network], options) -> list[dict]:
    cases = []
    for network in networks:
        with ExitStack() as stack:
            contest = _Contest(pool, network, options)
            lines = (candidates(LOADS[name], options.servers) for name in options.loads)
            wanted = dict.fromkeys(s for each in lines for own in each.values() for s in own)
            contest.start([setting for setting in wanted if setting != _GATEWAY], stack)
            for name in options.loads:
                with ExitStack() as briefly:  # a second fleet cannot be paused, so it must go
                    if "gateway" in candidates(LOADS[name], options.servers):
                        contest.start([_GATEWAY], briefly)
                    cases.append(contest.case(name))
    return cases


class _Contest:
    """One model's servers, which live through all its loads."""

    def __init__(self, pool: ClientPool, network: Network, options) -> None:
        self._pool, self._network, self._options = pool, network, options
        self._servers: dict[Setting, Server] = {}

    def start(self, settings: list[Setting], stack: ExitStack) -> None:
        for setting in settings:
            if setting.server in ("plyfleet", "gateway"):
                flags = self._options.worker_option
                fleet = start_fleet(self._network.source, flags, gateway=setting == _GATEWAY)
                self._servers[setting], _ = stack.enter_context(fleet)
            else:
                self._servers[setting] = stack.enter_context(start_peer(setting, self._network))
        for setting in settings:
            stack.callback(self._servers[setting].dismiss)
            self._servers[setting].wait_until_ready(self._network)

    def case(self, name: str) -> dict:
        shape, options, verified = LOADS[name], self._options, self._network.verifier.verified
        lines = candidates(shape, options.servers)
        chosen = {line: self._choose(shape, settings) for line, settings in lines.items()}
        rounds: dict[str, list[Figures]] = {line: [] for line in chosen}
        for number in range(options.repeats):
            due = [line for line in chosen if number < _SLOW_ROUNDS.get(line, options.repeats)]
            figures = self._round(shape, [chosen[line] for line in due], options.seconds, number)
            for line in due:
                rounds[line].append(figures[chosen[line]])
        results = {
            line: {"setting": str(chosen[line]), **medians(own), "rounds": own}
            for line, own in rounds.items()
        }
        for line, result in results.items():
            if "plyfleet" in rounds:
                result["ratios"] = ratios(rounds["plyfleet"], rounds[line], "rows_per_second")
                result["ratio"] = median(result["ratios"])
            _tell(self._network.name, name, result)
        verified = self._network.verifier.verified - verified
        return {"model": self._network.name, "load": name, "verified": verified, "servers": results}

    def _choose(self, shape: Shape, settings: list[Setting]) -> Setting:
        """By short trials, which are no part of the results."""
        scores, seconds = dict.fromkeys(settings, 0.0), self._options.seconds * _TRIAL_SHARE
        for number, survivors in enumerate(_SURVIVORS if len(settings) > 1 else ()):
            for setting, figures in self._round(shape, settings, seconds, number).items():
                scores[setting] += figures["rows_per_second"]
            settings = sorted(settings, key=scores.get, reverse=True)[:survivors]
        return settings[0]

    def _round(
        self, shape: Shape, settings: list[Setting], seconds: float, number: int
    ) -> dict[Setting, Figures]:
        """Each server gets the same inputs, one straight after another. Verifying comes last."""
        load = self._network.load(shape.clients, shape.rows, seconds, in_flight=shape.in_flight)
        seeds, figures, replies = fresh_seeds(shape.clients), {}, []
        for setting in in_turn(settings, number):
            figures[setting], runs = time_run(self._pool, self._servers[setting], load, seeds)
            replies += runs
        self._network.verifier.verify(load, replies)
        return figures


def _tell(model: str, load: str, result: dict) -> None:
    line = (
        "{setting:44} {rows_per_second:9,.0f} rows/s  p50 {p50_ms:7.2f}  p99 {p99_ms:7.2f} ms  "
        "us/row: server {server_us_per_row:6.1f}"
        + (" (redis {redis_us_per_row:.1f})" if "redis_us_per_row" in result else "")
        + ", clients {client_us_per_row:.1f}"
        + ("  ratio {ratio:.2f}" if "ratio" in result and result["setting"] != "plyfleet" else "")
    )
    print(f"{model:9} {load:5}", line.format(**result), file=sys.stderr, flush=True)

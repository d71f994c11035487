"""The results as Markdown."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from statistics import median

from benchmarks.serving import sleeper
from benchmarks.serving.calls import CLIENTS, KINDS
from benchmarks.serving.compare import DTYPES, LOADS, MODELS
from benchmarks.serving.gateway import WAYS
from benchmarks.serving.targets import better_mosec

NAMES = {
    "plyfleet": "plyfleet",
    "gateway": "plyfleet's gateway",
    "mosec": "mosec",
    "litserve": "LitServe",
    "pipes": "Pipes",
    "fastapi": "FastAPI",
}
_HEADROOM = 0.7  # of a core: past this, queues in Redis grow quickly
_ACCELERATOR = 50_000  # rows a second


def contenders(case: dict) -> dict[str, dict]:
    """Each server's result, with mosec at its better setting."""
    results = case["servers"] | {"mosec": better_mosec(case)}
    return {name: results[name] for name in NAMES if results.get(name)}


def render(results: dict) -> str:
    parts = {
        "calls": _calls,
        "dtypes": partial(_compare, heading="A small network beside mosec"),
        "requests": _requests,
        "compare": _compare,
        "gateway": _gateway,
        "bare": _bare,
        "swaps": _swaps,
        "growth": _growth,
        "scale": _scale,
    }
    blocks = [*_targets(results["targets"])]
    for name, write in parts.items():
        blocks += write(results[name]) if results.get(name) else []
    about = (f"- {name}: {value}" for name, value in results["about"].items())
    return "\n\n".join([*blocks, "## This run", "\n".join(about)]) + "\n"


def _targets(targets: list[dict]) -> Iterator[str]:
    verdicts = {True: "met", False: "**missed**", None: "not all its cases ran"}
    if targets:
        yield "## Targets"
        yield _table(
            ["What", "Figure", "Target", "Result"],
            ([t["what"], t["figure"], t["target"], verdicts[t["met"]]] for t in targets),
        )


def _calls(calls: dict) -> Iterator[str]:
    yield "## Kinds of call"
    yield (
        f"{CLIENTS} blocking processes on the perceptron. The plain call, one float32 row, makes "
        f"{number(calls['plain_per_second'])} requests a second. The baseline is "
        f"{calls['baseline']}."
    )
    yield _table(
        ["Call", "Requests a second", "Share of the plain call's"],
        ([KINDS[n].title, k["requests_per_second"], k["share"]] for n, k in calls["kinds"].items()),
    )


def _requests(requests: dict) -> Iterator[str]:
    keys = ("actor_us", "worker_us", "both_us", "redis_us", "network_us")
    sides = {"ours": "This checkout", "theirs": requests["baseline"]}
    yield "## Self-play's requests"
    yield f"Microseconds of CPU a Tablut request, of {requests['mean_rows']:.0f} rows on average:"
    yield _table(
        ["Code", "Actor", "Worker, less the network", "Both", "Redis", "The network"],
        ([title, *(requests[side][key] for key in keys)] for side, title in sides.items()),
    )


def _compare(cases: list[dict], heading: str = "Beside other servers") -> Iterator[str]:
    def pivot(cell) -> str:
        rows = []
        for case in cases:
            own = contenders(case)
            cells = (cell(name, own[name]) if name in own else "" for name in names)
            rows.append([_title(case), *cells])
        return _table(["Case", *(NAMES[name] for name in names)], rows)

    def rate(name: str, result: dict) -> str:
        ratio = f" ({number(result['ratio'])})" if name != "plyfleet" and "ratio" in result else ""
        return number(result["rows_per_second"]) + ratio

    def pair(first: str, second: str):
        return lambda _, result: f"{number(result[first])} / {number(result[second])}"

    names = [name for name in NAMES if any(name in contenders(case) for case in cases)]
    yield f"## {heading}"
    yield "Rows a second, and in brackets plyfleet's over them, taken within each round:"
    yield pivot(rate)
    yield "Milliseconds for a request, p50 / p99:"
    yield pivot(pair("p50_ms", "p99_ms"))
    yield "Microseconds of CPU for a row, in the server (Redis included) / in its clients:"
    yield pivot(pair("server_us_per_row", "client_us_per_row"))
    yield "Peak resident MB, summed over the server's processes (Redis included):"
    yield pivot(lambda _, result: result["peak_mb"])
    others = median(r["other_cores"] for case in cases for r in case["servers"].values())
    yield (
        f"All {sum(case['verified'] for case in cases):,} replies were verified. In the median "
        f"run, the rest of the machine used {others:.2f} of a core."
    )
    tuned = [line for line in ("mosec off", "mosec on", "litserve") if line in cases[0]["servers"]]
    if tuned:
        yield "The settings that the trials chose, and their rows a second:"
        yield _table(
            ["Case", *(line.replace("litserve", "LitServe") for line in tuned)],
            ([_title(c), *(_setting(c["servers"][line]) for line in tuned)] for c in cases),
        )


def _gateway(cases: list[dict]) -> Iterator[str]:
    def pivot(template: str, *keys: str) -> str:
        def cell(way: dict) -> str:
            return template.format(*(number(way[key]) for key in keys))

        rows = ([_title(case), *(cell(case["ways"][way]) for way in WAYS)] for case in cases)
        return _table(["Case", *WAYS.values()], rows)

    yield "## The gateway beside the library"
    yield "Rows a second, and in brackets their share of the library's, taken within each round:"
    yield pivot("{} ({})", "rows_per_second", "share")
    yield "Milliseconds for a request, p50 / p99:"
    yield pivot("{} / {}", "p50_ms", "p99_ms")
    yield "Microseconds of CPU for a row, in the gateway / in the clients:"
    yield pivot("{} / {}", "gateway_us_per_row", "client_us_per_row")


def _bare(bare: dict) -> Iterator[str]:
    many, lone = bare["batches"], bare["lone"]
    yield "## Beside the bare runtime"
    yield (
        f"Tablut, 4 processes of 64 rows with `select`: {number(many['rows_per_second'])} rows a "
        f"second against {number(many['bare_rows_per_second'])}, on one model thread. A lone "
        f"tic-tac-toe request takes {lone['p50_ms']:.2f} ms. Less the model's "
        f"{lone['model_ms']:.2f}, that is {lone['overhead_in_set_gets']:.1f} times a redis-py "
        "`SET` and `GET`."
    )


def _swaps(swaps: dict) -> Iterator[str]:
    keys = ("offered_per_second", "swaps", "p50_ms", "p99_ms", "max_ms")
    kinds = {"steady": "One version", "swapping": "A swap every 2 s"}
    yield "## Version swaps"
    yield "One-row Tablut requests with `select`, at half capacity, timed from the scheduled sends:"
    yield _table(
        ["Run", "Requests a second", "Swaps seen", "p50, ms", "p99, ms", "Slowest of all, ms"],
        ([title, *(swaps[kind][key] for key in keys)] for kind, title in kinds.items()),
    )


def _growth(growth: dict) -> Iterator[str]:
    def size(side: dict) -> str:
        seen = side.get("backlog_seen")
        return f"{side['size']:,}" + ("" if seen is None else f" ({seen:,.0f} seen in Redis)")

    titles = {"clients": "Client processes", "backlog": "Calls in flight"}
    rows = []
    for name, each in growth.items():
        small, large = each["small"], each["large"]
        costs = (size(small), small["us_per_row"], size(large), large["us_per_row"])
        rows.append([titles.get(name, "Replay positions"), *costs, each["ratio"]])
    yield "## Ten times as much"
    yield "Microseconds of CPU for a row: the server's and its clients' together, or the trainer's:"
    yield _table(["What", "From", "µs", "To", "µs", "Ratio"], rows)


def _scale(scale: dict) -> Iterator[str]:
    rates = [(each["workers"], each["rows_per_second"], each["ideal"]) for each in scale["workers"]]
    yield "## More workers"
    yield (
        f"A model that sleeps {sleeper.FIXED_SECONDS * 1e3:g} ms a batch and "
        f"{sleeper.ROW_SECONDS * 1e6:g} µs a row, in batches of {sleeper.Sleeper.max_batch}:"
    )
    yield _table(
        ["Workers", "Rows a second", "Over one worker", "Share of the ideal"],
        ([count, rate, rate / rates[0][1], rate / ideal] for count, rate, ideal in rates),
    )
    yield "## Sizing a shard (a projection)"
    yield (
        f"Redis's CPU time is measured. The rest is computed from it, for one shard at "
        f"{_HEADROOM:.0%} of a core. Past that, move models to more shards."
    )
    workers = f"Workers of {_ACCELERATOR:,} rows a second"
    yield _table(
        ["Request", "Redis CPU, µs", "Requests a second", "Rows a second", "Gbit/s", workers],
        map(sizing, scale["redis"]),
    )


def sizing(cost: dict) -> list:
    requests = _HEADROOM / cost["us_per_request"] * 1e6
    rows, bits = requests * cost["rows"], requests * cost["bytes_per_request"] * 8
    title = f"{MODELS[cost['model']]}, {cost['rows']} row{'s' * (cost['rows'] > 1)}"
    title += ", `select`" * cost["select"]
    return [title, cost["us_per_request"], requests, rows, bits / 1e9, rows / _ACCELERATOR]


def _title(case: dict) -> str:
    return f"{(MODELS | DTYPES)[case['model']]}: {LOADS[case['load']].title}"


def _setting(result: dict) -> str:
    return f"{result['setting'].partition(', ')[2]}: {number(result['rows_per_second'])}"


def number(value: float) -> str:
    """Three figures, which is more than a run repeats."""
    if isinstance(value, int) or not value:
        return f"{value:,.0f}"
    places = min(2, 2 - math.floor(math.log10(abs(value))))
    return f"{round(value, places):,.{max(0, places)}f}"


def _table(head: Sequence[str], rows: Iterable[Sequence]) -> str:
    lines = [
        f"| {' | '.join(cell if isinstance(cell, str) else number(cell) for cell in row)} |"
        for row in (head, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])

"""Each target, beside the figure that the results have for it."""

import operator
from collections.abc import Iterator
from itertools import chain
from statistics import geometric_mean, median

from benchmarks.serving.calls import KINDS
from benchmarks.serving.compare import BLOCKING, DTYPES, LOADS, MODELS
from benchmarks.serving.runs import ratios

_TESTS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
_MOSEC = ("mosec off", "mosec on")


def better_mosec(case: dict) -> dict | None:
    """The setting that plyfleet does worse against."""
    lines = [case["servers"][line] for line in _MOSEC if line in case["servers"]]
    return min(lines, key=lambda r: r.get("ratio", -r["rows_per_second"]), default=None)


def judge(results: dict) -> list[dict]:
    """A target that the run covers only in part is neither met nor missed."""
    return [
        {
            "what": what,
            "figure": figure,
            "target": f"{test} {bound:,g}",
            "met": _TESTS[test](figure, bound) if whole else None,
        }
        for what, figure, test, bound, whole in chain(
            _of_calls(results), _of_peers(results), _of_its_own(results)
        )
    ]


def _of_calls(results: dict) -> Iterator[tuple]:
    if calls := results.get("calls"):
        shares = {name: kind["share"] for name, kind in calls["kinds"].items()}
        if baseline := shares.pop("baseline", None):
            yield f"The plain call over {calls['baseline']}'s", 1 / baseline, "at least", 1, True
        if shares:
            what, whole = "The slowest kind of call over the plain one", len(KINDS) - 1
            yield what, min(shares.values()), "at least", 0.85, len(shares) == whole
    cases = [case for case in results.get("dtypes", []) if "plyfleet" in case["servers"]]
    for dtype, title in DTYPES.items():
        own = (better_mosec(case) for case in cases if case["model"] == dtype)
        if over := [mosec["ratio"] for mosec in own if mosec]:
            what, whole = f"{title}, over mosec's better setting", len(over) == len(BLOCKING)
            yield f"{what}: geometric mean", geometric_mean(over), "at least", 1.1, whole
            yield f"{what}: worst load", min(over), "at least", 0.85, whole
    if requests := results.get("requests"):
        what = f"The CPU of self-play's requests, over {requests['baseline']}'s"
        yield what, requests["share"], "at most", 0.5, True


def _of_peers(results: dict) -> Iterator[tuple]:
    cases, all_cases = results.get("compare", []), len(MODELS) * len(LOADS)
    ours = [case for case in cases if "plyfleet" in case["servers"]]
    if over := [mosec["ratio"] for mosec in map(better_mosec, ours) if mosec]:
        what, whole = "Over mosec's better setting", len(over) == all_cases
        yield f"{what}: geometric mean", geometric_mean(over), "at least", 1.25, whole
        yield f"{what}: worst case", min(over), "at least", 0.9, whole
    one_row = [case["servers"] for case in ours if LOADS[case["load"]].rows == 1]
    if over := [servers["litserve"]["ratio"] for servers in one_row if "litserve" in servers]:
        whole = len(over) == len(MODELS) * sum(shape.rows == 1 for shape in LOADS.values())
        yield "Over LitServe: worst one-row case", min(over), "at least", 3, whole
    if over := [
        median(ratios(both["gateway"]["rounds"], both["litserve"]["rounds"], "rows_per_second"))
        for both in (case["servers"] for case in cases)
        if {"gateway", "litserve"} <= both.keys()
    ]:
        what = "The gateway over LitServe, with 32 clients: worse model"
        yield what, min(over), "at least", 2, len(over) == len(MODELS)


def _of_its_own(results: dict) -> Iterator[tuple]:
    if bare := results.get("bare"):
        what = "Tablut, 64 rows with `select`, over the bare runtime"
        yield what, bare["batches"]["share_of_bare"], "at least", 0.9, True
    if swaps := results.get("swaps"):
        yield "p99 with a swap every 2 s, over p99 without", swaps["p99_ratio"], "at most", 2, True
        yield (
            "The slowest request with swaps, ms",
            swaps["swapping"]["max_ms"],
            "at most",
            100,
            True,
        )
    for name, growth in results.get("growth", {}).items():
        yield f"A row's cost with ten times the {name}", growth["ratio"], "under", 1.5, True
    if footprint := results.get("footprint"):
        yield "A client process, MB", footprint["client_mb"], "under", 60, True
        yield "A Tablut worker and its children, MB", footprint["worker_mb"], "under", 1000, True
        yield "A Tablut worker's first answer, s", footprint["ready_seconds"], "under", 10, True

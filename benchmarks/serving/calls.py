"""Each kind of call beside the plain one, and the plain one beside the baseline commit's."""

import math
import sys
from statistics import median

import numpy as np

from benchmarks.serving.checkouts import Checkout, both_checkouts
from benchmarks.serving.perceptron import Reference, written
from benchmarks.serving.portable.clients import Kind, Timed, call, invent
from benchmarks.serving.runs import check_close, fresh_seeds, in_turn

CLIENTS = 16
KINDS = {
    "baseline": Kind("The baseline's plain call"),
    "float64": Kind("A float64 array", form="float64"),
    "lists": Kind("Lists", form="lists"),
    "select": Kind("`select`, as `Sparse`", select="sparse"),
    "select-lists": Kind("`select`, as lists", select="lists"),
    "inputs": Kind("Two inputs", form="pair"),
    "low": Kind('`priority="low"`', options={"priority": "low"}),
    "version": Kind("`version=0`", options={"version": 0}),
    "label": Kind('`version="latest"`', options={"version": "latest"}),
    "rows": Kind("From 1 to 4 rows, changing", most_rows=4),
    "asyncio": Kind(f"asyncio, {CLIENTS} calls in flight in one process", in_flight=CLIENTS),
}
_PLAIN = Kind("Plain")
_MOST_A_SECOND = 60_000


def calls(pool, options) -> dict:
    """A round times each kind straight before or after the plain call, so that drift cancels."""
    folder, rounds = written(options.out), {name: [] for name in options.kinds}
    models = [f"{name}={folder}/{name}.keras" for name in ("mlp", "pair")]
    with both_checkouts(options) as (ours, baseline):
        ours.up(*models, options=options.worker_option)
        if "baseline" in rounds:
            baseline.up(*models)
        ours.wait()
        baseline.wait()
        for number in range(2 * options.repeats - 1):  # these short runs are the noisiest
            for name, own in rounds.items():
                other = baseline if name == "baseline" else ours
                pair = in_turn([("plain", ours, _PLAIN), ("rate", other, KINDS[name])], number)
                own.append({key: _rate(*run, options.seconds / 2) for key, *run in pair})
    kinds = {
        name: {
            "share": median(each["rate"] / each["plain"] for each in own),
            "requests_per_second": median(each["rate"] for each in own),
            "rounds": own,
        }
        for name, own in rounds.items()
    }
    for name, kind in kinds.items():
        shares = " ".join(f"{each['rate'] / each['plain']:.2f}" for each in kind["rounds"])
        rate = f"{kind['requests_per_second']:7,.0f} requests/s"
        print(f"{name:12} {rate}  {kind['share']:.2f} of plain ({shares})", file=sys.stderr)
    plain = median(each["plain"] for own in rounds.values() for each in own)
    return {"baseline": options.baseline, "plain_per_second": plain, "kinds": kinds}


def _rate(checkout: Checkout, kind: Kind, seconds: float) -> float:
    seeds = fresh_seeds(1 if kind.in_flight else CLIENTS)
    count = math.ceil(_MOST_A_SECOND * seconds / len(seeds))
    runs = checkout.run(call, (kind, count, seconds), seeds)
    for run, seed in zip(runs, seeds, strict=True):
        verify(run, kind, *invent(kind, count, seed))
    elapsed = max(run.ended for run in runs) - min(run.began for run in runs)
    return sum(run.count for run in runs) / elapsed


def verify(run: Timed, kind: Kind, rows, bounds, moves) -> None:
    sent = slice(bounds[run.count])
    policy, value = Reference().predict({"board": rows[sent]}).values()
    if kind.select:
        policy = np.take_along_axis(policy, moves[sent], 1)
    check_close(kind.title, run.replies, (policy, value))

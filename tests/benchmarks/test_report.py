"""From figures to verdicts and tables."""

import socket
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.serving import tables
from benchmarks.serving.calls import KINDS
from benchmarks.serving.compare import BLOCKING, LOADS, MODELS
from benchmarks.serving.runs import ratios
from benchmarks.serving.targets import judge
from benchmarks.serving.usage import check_loopback
from broker import Unavailable


def case(model, load, off, on):
    """plyfleet's ratios over mosec with its batching off and on."""
    ratios = {"plyfleet": 1, "mosec off": off, "mosec on": on}
    servers = {line: {"ratio": r, "rows_per_second": 100 / r} for line, r in ratios.items()}
    return {"model": model, "load": load, "servers": servers}


def verdicts(cases):
    return [(round(t["figure"], 2), t["met"]) for t in judge({"compare": cases})]


def test_mosec_is_judged_at_its_better_setting_in_each_case():
    cases = [case(model, load, 2, 9) for model in MODELS for load in LOADS]
    assert verdicts(cases) == [(2, True), (2, True)]
    cases[3] = case("tictactoe", "async", 9, 0.5)
    assert verdicts(cases) == [(1.68, True), (0.5, False)]
    assert tables.contenders(cases[3])["mosec"]["rows_per_second"] == 200


def test_a_target_is_not_met_on_some_of_its_cases():
    assert verdicts([case("tablut", "1x1", 2, 9)]) == [(2, None), (2, None)]


def test_the_slowest_kind_of_call_is_judged_and_the_baseline_apart_from_it():
    kinds = {name: {"share": 0.9} for name in KINDS} | {"baseline": {"share": 0.5}}
    results = {"calls": {"baseline": "abc", "kinds": kinds}}
    assert [(t["figure"], t["met"]) for t in judge(results)] == [(2, True), (0.9, True)]
    kinds["rows"]["share"] = 0.8
    assert judge(results)[1]["met"] is False
    del kinds["lists"]
    assert judge(results)[1]["met"] is None


def test_each_dtype_is_judged_alone():
    cases = [case(dtype, load, 1.2, 9) for dtype in ("float32", "uint8") for load in BLOCKING]
    cases[-1] = case("uint8", "4x64", 9, 0.8)
    assert [target["met"] for target in judge({"dtypes": cases})] == [True, True, False, False]


def test_ratios_pair_the_rounds_that_both_ran():
    ours, theirs = [{"rate": 10}, {"rate": 40}, {"rate": 1}], [{"rate": 5}, {"rate": 20}]
    assert ratios(ours, theirs, "rate") == [2, 2]


def test_a_missed_target_is_printed_as_missed():
    results = {"about": {}, "footprint": {"client_mb": 61.23, "worker_mb": 1, "ready_seconds": 1}}
    text = tables.render(results | {"targets": judge(results)})
    assert "| A client process, MB | 61.2 | under 60 | **missed** |" in text
    assert text.count("| met |") == 2


def test_sizing_leaves_headroom():
    cost = {"model": "tablut", "rows": 64, "select": True}
    _, *figures = tables.sizing(cost | {"us_per_request": 700, "bytes_per_request": 125_000})
    assert figures == pytest.approx([700, 1000, 64_000, 1, 1.28])


def test_a_server_that_listens_beyond_loopback_fails_the_run():
    with socket.create_server(("127.0.0.1", 0)):
        links = [
            link for link in psutil.Process().net_connections() if link.laddr.ip == "127.0.0.1"
        ]
    server = SimpleNamespace(net_connections=lambda _: links)
    check_loopback("peer", [server])
    links.append(SimpleNamespace(laddr=SimpleNamespace(ip="0.0.0.0"), raddr=()))
    with pytest.raises(Unavailable, match=r"peer has a socket at 0\.0\.0\.0"):
        check_loopback("peer", [server])

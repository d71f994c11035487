"""Rows through a real worker, and answers into files."""

import csv
import json
import pty
import subprocess

import numpy as np
import pytest

from broker import TensorSpec
from broker.registry.directory import Limits
from broker.registry.store import Registry
from tests.support.serving import FactorySource, Scale, manifest_of
from tests.support.waiting import wait_until
from workers.models.model import Model
from workers.models.sources.opening import open_source
from workers.models.sources.specs import parse_specs
from workers.predict import command
from workers.predict.records import Rows
from workers.predict.sending import Sender

X = np.arange(1200, dtype=np.float32).reshape(-1, 4) / 10


class Shout(Model):
    inputs = {"text": TensorSpec("str"), "blob": TensorSpec("bytes")}
    outputs = {"loud": TensorSpec("str"), "twice": TensorSpec("bytes")}

    def __init__(self, weights):
        pass

    def predict(self, batch):
        loud = np.array([text.upper() for text in batch["text"]], object)
        return {"loud": loud, "twice": batch["blob"] * 2}


class Echo(Model):
    inputs = outputs = {"ids": TensorSpec("int32", (-1,))}

    def __init__(self, weights):
        pass

    def predict(self, batch):
        return batch


@pytest.fixture(autouse=True)
def _rows_in_a_file(tmp_path):
    np.save(tmp_path / "x.npy", X)


def one_by_one(rows):
    return (Rows({"x": row[None]}, 0.0) for row in rows)


def test_every_output_format_holds_the_same_answers(serve, predict, tmp_path):
    serve()
    document = json.loads(predict("x.npy", "--json"))
    assert (document["model"], document["version"], len(document["digest"])) == ("scale", 0, 64)
    assert document["predictions"][0] == {"y": [0, 0.1, 0.2, 0.3], "total": [0.6]}
    assert np.array_equal(np.float32([row["y"] for row in document["predictions"]]), X)
    for suffix in ("json", "jsonl", "csv", "npz"):
        assert predict("x.npy", "--output", f"out.{suffix}") == ""
    assert json.loads((tmp_path / "out.json").read_text()) == document
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == document["predictions"]
    header, *table = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["y_0", "y_1", "y_2", "y_3", "total"]
    assert np.array_equal(np.float32(table)[:, :4], X)
    with np.load("out.npz") as arrays:
        assert np.array_equal(arrays["y"], X)
        assert arrays["total"].shape == (300, 1)


def test_a_lone_output_goes_to_npy_and_a_long_one_is_summed_up(serve, predict):
    class Wide(Scale):
        outputs = {"y": TensorSpec("float32", (3, 4))}

        def predict(self, batch):
            return {"y": batch["x"][:, None] * np.float32([[1], [3], [-1]])}

    serve("scale", Wide)
    predict("x.npy", "x.npy", "--output", "y.npy")
    assert np.array_equal(np.load("y.npy")[:, 0], np.concatenate([X, X]))
    assert "y  12 numbers; the largest: [7] 12, [6] 9," in predict("-", input="1,2,3,4")


def test_text_bytes_and_varying_lengths(serve, predict):
    serve("shout", Shout)
    serve("echo", Echo)
    table = "Blob;Text\nYQ==;[b]é[/b]\n"
    assert predict("-", model="shout", input=table).splitlines()[2:] == [
        "  loud   '[B]É[/B]'",
        "  twice  (2 bytes)",
    ]
    as_csv = predict("-", "--output-format", "csv", model="shout", input=table)
    assert as_csv == "loud,twice\n[B]É[/B],YWE=\n"
    rows = [{"ids": ids} for ids in ([1, 2], [3, 4], [5], [6, 7])]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    assert predict("-", "--output-format", "jsonl", model="echo", input=lines) == lines
    refusal = predict("-", "--output", "o.npz", model="echo", input=lines, status=1)
    assert "line 3: its 'ids' has shape (1,) and the first row's has (2,)" in refusal


def test_a_failure_says_why_and_leaves_the_previous_output(serve, predict, tmp_path):
    serve()
    (tmp_path / "bad.csv").write_text("1,2,3,4\n" * 500 + "1,2,3\n")
    (tmp_path / "out.csv").write_text("kept")
    before = set(tmp_path.iterdir())
    for arguments, why in [
        (["bad.csv", "--output", "out.csv"], "bad.csv: line 501: expected 4 value(s)"),
        (
            ["x.npy", "--output", "out.csv", "--version", "7"],
            "x.npy: row 1 and the next 63: no version 7",
        ),
        (["out.csv", "--output", "./out.csv"], "is the input"),
        (["x.npy", "--output", "out.xlsx"], "--output: end out.xlsx in"),
        (["x.npy", "--output", "nowhere/out.csv"], "a folder that exists"),
        (["x.npy", "--output", "out.npy"], "use .npz"),
        (["missing.csv"], "missing.csv: there is no such file"),
        (["bad.csv", "--encoding", "klingon"], "'klingon' is not a text encoding"),
    ]:
        assert why in predict(*arguments, status=1)
    assert "known: scale" in predict("x.npy", "--timeout", "0.3", model="scal", status=1)
    assert set(tmp_path.iterdir()) == before
    assert (tmp_path / "out.csv").read_text() == "kept"


def test_one_version_answers_a_file_though_current_moves(serve, fleet, transport, predict):
    serve()
    answers = Sender(fleet, fleet.info("scale"), None, "normal").answers(one_by_one(X))
    first = next(answers)
    Registry(transport, "scale").publish(manifest_of(Scale), b"2")
    wait_until(lambda: fleet.predict("scale", X[0]).version == 1)
    assert np.array_equal(np.concatenate([a.prediction["y"] for a in (first, *answers)]), X)
    assert "y      2 4 6 8" in predict("-", input="[1,2,3,4]")
    assert "y      1 2 3 4" in predict("-", "--version", "previous", input="[1,2,3,4]")


def test_one_version_answers_a_file_during_a_rolling_restart(serve, fleet):
    class Code(FactorySource):
        def __init__(self, factor):
            super().__init__("scale", Scale)
            self.factor = factor

        def register(self, registry):
            return registry.register(self.manifest, self.factor, self.factor.decode())

        def can_load(self, version):
            return version.holds(self.factor)

    workers = [serve([Code(factor)]) for factor in (b"1", b"2")]

    def both_were_asked():
        sender = Sender(fleet, fleet.info("scale"), None, "normal")
        replies = [answer.prediction for answer in sender.answers([Rows({"x": X}, 1.0)])]
        assert np.array_equal(
            np.concatenate([r["y"] for r in replies]), X * (replies[0].version + 1)
        )
        return any(worker.counters.errors for worker in workers)

    wait_until(both_were_asked)


def test_it_keeps_several_requests_in_flight_but_reads_no_further(serve, fleet):
    serve()
    rows = iter(np.tile(X, (10, 1)).tolist())
    pieces = (Rows({"x": np.float32([row])}, 0.0) for row in rows)
    answers = Sender(fleet, fleet.info("scale"), None, "low").answers(pieces)
    assert [next(answers).first for _ in range(3)] == [1, 65, 129]
    assert 64 < 3000 - rows.__length_hint__() - 3 * 64 <= 5 * 64


def test_it_keeps_within_a_small_fleet_s_limits(serve, fleet):
    serve(limits=Limits(max_backlog=1, max_message_bytes=600))
    answers = Sender(fleet, fleet.info("scale"), None, "normal").answers([Rows({"x": X}, 1.0)])
    assert np.array_equal(np.concatenate([answer.prediction["y"] for answer in answers]), X)


def test_progress_is_logged_where_there_is_no_terminal(serve, predict, monkeypatch, caplog):
    serve()
    monkeypatch.setattr(command, "QUIET_SECONDS", 0)
    assert (
        len(predict("-", "--output-format", "jsonl", input="1,2,3,4\n" * 128).splitlines()) == 128
    )
    assert "64 row(s), 50%" in caplog.text
    assert "128 row(s) answered by version 0" in caplog.text


def test_progress_is_a_bar_in_a_terminal(serve, fleet, monkeypatch):
    serve()
    monkeypatch.setattr(command, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    answers = Sender(fleet, fleet.info("scale"), None, "normal").answers([Rows({"x": X[:9]}, 0.5)])
    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "w") as stderr:
        monkeypatch.setattr("sys.stderr", stderr)
        assert len(list(command.with_progress(answers, to_stdout=False))) == 1
        monkeypatch.undo()
        wait_until(lambda: b"9 rows" in shown.read(1 << 16))


def test_the_real_command_with_a_pipe_or_with_nothing(serve, plyfleet):
    serve()
    piped = plyfleet.run("predict", "--model", "scale", input="1;2;3;4,5\r\n")
    assert piped.stdout == "scale, version 0\nrow 1\n  y      1 2 3 4.5\n  total  10.5\n"
    sample = plyfleet.run("predict", "--model", "scale", "--json", stdin=subprocess.DEVNULL)
    assert "this is a made-up row; it takes x: float32 (rows, 4)" in sample.stderr
    assert len(json.loads(sample.stdout)["predictions"]) == 1


def test_a_model_s_own_sample_is_sent(serve, plyfleet, tmp_path):
    (tmp_path / "size.py").write_text(SIZE)
    serve([open_source(parse_specs([f"size={tmp_path}/size.py:Size"], None, None, None, None)[0])])
    result = plyfleet.run("predict", "--model", "size", stdin=subprocess.DEVNULL)
    assert result.stdout.endswith("size  3\n")


SIZE = """
import numpy as np
from broker import TensorSpec
from workers import Model

class Size(Model):
    inputs, outputs = {"blob": TensorSpec("bytes")}, {"size": TensorSpec("int64")}
    sample = {"blob": b"abc"}

    def predict(self, batch):
        return {"size": np.array([len(blob) for blob in batch["blob"]])}
"""

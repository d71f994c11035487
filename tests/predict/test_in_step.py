"""Every row gets the answer that it would get alone, in its place, or an error that names it."""

import csv
import io
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from broker import TensorSpec
from broker.registry.store import Registry
from tests.support.serving import Scale, manifest_of
from tests.support.waiting import wait_until
from workers import Model


class Echo(Model):
    """It refuses the text "bad". Unless it is batched, its `x` is a running total."""

    inputs = outputs = {"text": TensorSpec("str"), "x": TensorSpec("float32", (2,))}

    def __init__(self, weights, batched=True):
        self.batched = batched

    def predict(self, batch):
        if "bad" in batch["text"]:
            raise ValueError("that is bad")
        return batch if self.batched else batch | {"x": batch["x"].cumsum(axis=0)}


class Say(Model):
    inputs = outputs = {"text": TensorSpec("str")}

    def __init__(self, weights):
        pass

    def predict(self, batch):
        return batch


def save(rows, format, encoding):
    """The file's name, and what an error must call each row."""
    path, numbers = Path(f"rows.{format}"), range(1, len(rows) + 1)
    records = [json.dumps({"text": text, "x": x}, ensure_ascii=False) for text, x in rows]
    if format == "npz":
        np.savez(path, text=[text for text, _ in rows], x=[x for _, x in rows])
        return path.name, [f"row {number}" for number in numbers]
    if format == "json":
        path.write_text(f"[{','.join(records)}]", encoding)
        return path.name, [f"line 1: item {number}" for number in numbers]
    if format == "listing":
        path.write_text("[\n" + ",\n".join(records) + "\n]", encoding)
        return path.name, [f"line {number + 1}" for number in numbers]
    if format == "jsonl":
        path.write_text("\n".join(records), encoding)
        return path.name, [f"line {number}" for number in numbers]
    table, places = io.StringIO(newline=""), []
    writer = csv.writer(table, delimiter="," if format == "csv" else "\t", quoting=csv.QUOTE_ALL)
    writer.writerow(["x_0", "text", "x_1"])
    for text, x in rows:
        places.append(f"line {len(table.getvalue().encode().splitlines()) + 1}")
        first, second = ("" if np.isnan(number) else number for number in x)
        writer.writerow([first, text, second])
    path.write_bytes(table.getvalue().encode(encoding))
    return path.name, places


def load(path):
    with open(path, encoding="utf-8", newline="") as file:
        if path.endswith(".csv"):
            _, *rows = csv.reader(file)
            assert not any(text.lstrip().startswith(tuple("=+-@")) for text, *_ in rows)
            texts = [re.sub(r"^'(?='*([\t\r]|\s*[=+\-@]))", "", text) for text, *_ in rows]
            return texts, [[float(cell or "nan") for cell in x] for _, *x in rows]
        records = (
            json.load(file)["predictions"] if path.endswith(".json") else map(json.loads, file)
        )
        return tuple(zip(*((record["text"], record["x"]) for record in records), strict=True))


PIECES = [*"\"',;\t\r\n =+-@#é\u2028\x85ж", "text", "x_0", "sep=", "1", "nan", "[", "bad"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map(
    lambda pieces: re.sub("\r+\n", "\n", "".join(pieces).strip())  # as a table's cells are read
)
ROWS = st.lists(st.tuples(TEXTS, st.lists(st.floats(width=32), min_size=2, max_size=2)), min_size=1)


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_rows_in_any_format_stay_in_step(serve, predict, batched):
    serve("echo", lambda weights: Echo(weights, batched))

    @settings(max_examples=50, suppress_health_check=[HealthCheck.too_slow])
    @given(
        ROWS,
        st.sampled_from([1, 1, 1, 20]),
        st.sampled_from(["csv", "tsv", "json", "listing", "jsonl", "npz"]),
        st.sampled_from(["utf-8", "utf-16"]),
        st.sampled_from(["out.csv", "out.json", "out.jsonl"]),
    )
    def check(rows, copies, format, encoding, output):
        texts, numbers = map(list, zip(*(rows := rows * copies), strict=True))
        name, places = save(rows, format, encoding)
        arguments = (name, "--encoding", encoding, "--output", output)
        if "bad" in texts:
            refusal = predict(*arguments, model="echo", status=1)
            assert f"{name}: {places[texts.index('bad')]}: the model raised" in refusal
            return
        predict(*arguments, model="echo")
        said, x = load(output)
        assert list(said) == texts
        np.testing.assert_array_equal(np.array(x, object).astype(np.float32), np.float32(numbers))

    check()


def test_the_rows_before_a_bad_one_are_printed(serve, predict):
    serve("echo", Echo)
    for bad, why in [("bad,1,2", "the model raised"), ("a,?,2", "'x0': expected a number")]:
        table = "text,x0,x1\n" + "a,1,2\n" * 100 + bad + "\nb,1,2\n"
        printed = predict("-", "--output-format", "jsonl", model="echo", input=table, status=1)
        assert printed.count('{"text": "a"') == 100
        assert f"standard input: line 102: {why}" in printed


def test_rows_are_joined_only_for_a_version_that_keeps_them_apart(serve, predict, transport, fleet):
    class Running(Scale):
        def __init__(self, weights):
            super().__init__()
            self.batched = weights != b"1"

        def predict(self, batch):
            return super().predict(batch if self.batched else {"x": batch["x"].cumsum(axis=0)})

    worker = serve(factory=Running)
    Registry(transport, "scale").publish(manifest_of(Scale), b"2")
    wait_until(lambda: fleet.info("scale").batched)
    np.save("x.npy", x := np.arange(400.0).reshape(100, 4))
    for version, most_batches in [("1", 2), ("0", 102)]:
        predict("x.npy", "--version", version, "--output", "y.npz")
        np.testing.assert_array_equal(np.load("y.npz")["y"], x)
        assert worker.counters.batches <= most_batches


def test_a_text_stays_one_cell_of_text(serve, predict):
    serve("say", Say)
    texts = ["a\rb", "", "=1+1", " @x", "'=1", "-2", "\tx", "it's", "a=b"]
    predict("-", "--output", "out.csv", model="say", input=json.dumps(texts))
    with open("out.csv", newline="") as file:
        cells = [cell for [cell] in csv.reader(file)]
    assert cells == ["text", "a\rb", "", "'=1+1", "' @x", "''=1", "'-2", "'\tx", "it's", "a=b"]


def test_output_survives_an_ascii_locale(serve, plyfleet, tmp_path):
    serve("say", Say)
    (tmp_path / "in.txt").write_text("люди", "cp1251")
    ascii = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    arguments = ("predict", "--model", "say", f"{tmp_path}/in.txt", "--encoding", "cp1251")
    assert plyfleet.run(*arguments, env=ascii, encoding="utf-8").stdout.endswith("'люди'\n")

"""`--keep`: each id comes back as it was written, beside its own row's answer."""

import csv
import io
import json

import numpy as np

from broker import TensorSpec
from tests.support.serving import Scale

IDS = ["007", "123456789012345678901234567890", "1.10", "-5", "", 'naïve, "so"', "=1+1"]


class Picky(Scale):
    def predict(self, batch):
        if (batch["x"] == 13).any():
            raise ValueError("unlucky")
        return super().predict(batch)


class InPairs(Scale):
    batched = False
    inputs = {"x": TensorSpec("float32", (2, 4), whole=True)}
    outputs = {"total": TensorSpec("float32", (2, 1), whole=True)}

    def predict(self, batch):
        return {"total": batch["x"].sum(axis=1, keepdims=True)}


def lines(text):
    return [json.loads(line, parse_float=str) for line in text.splitlines()]


def test_ids_stay_as_written_from_every_format_to_every_format(predict, serve, tmp_path):
    serve()
    rows, totals = [[n, 0, 0, 0] for n in range(len(IDS))], list(range(len(IDS)))
    with (tmp_path / "in.csv").open("w", encoding="utf-8-sig", newline="") as file:
        table = [[id, *row] for id, row in zip(IDS, rows, strict=True)]
        csv.writer(file).writerows([["Customer", "a", "b", "c", "d"], *table])
    records = [{"customer": id, "x": row} for id, row in zip(IDS, rows, strict=True)]
    documents = {
        "records.json": records,
        "columns.json": {"customer": IDS, "x": rows},
        "wrapped.json": {"customer": IDS, "instances": rows},
        "split.json": {"columns": ["customer", "a", "b", "c", "d"], "data": table},
    }
    for name, document in documents.items():
        (tmp_path / name).write_text(json.dumps(document))
    np.savez(tmp_path / "in.npz", customer=IDS, boards=rows)
    files = ["in.csv", "in.npz", *documents]
    keep, ids, totals = (*files, "--keep", "customer"), IDS * len(files), totals * len(files)

    answers = json.loads(predict(*keep, "--json"))["predictions"]
    assert [(a["customer"], a["total"][0]) for a in answers] == list(zip(ids, totals, strict=True))
    table = list(csv.DictReader(io.StringIO(predict(*keep, "--output-format", "csv"))))
    assert [row["customer"] for row in table] == [id.replace("=", "'=") for id in ids]
    predict(*keep, "--output", "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert (saved["customer"].tolist(), saved["total"].ravel().tolist()) == (ids, totals)
    assert "row 1\n  customer  '007'\n" in predict(*keep)


def test_numbers_keep_their_digits_and_their_dtype(predict, serve, tmp_path):
    serve()
    written = ["1.10", "1e3", "123456789012345678901234567890", "null", '{"a": [0.50]}']
    text = "".join(f'{{"id": {id}, "n": 7, "x": [1.50, 2, 3, 4]}}\n' for id in written)
    (tmp_path / "in.jsonl").write_text(text)
    keep = ("--keep", "id", "--keep", "n", "--keep", "x")
    printed = predict("in.jsonl", *keep, "--output-format", "jsonl").splitlines()
    for line, answer in zip(text.splitlines(), printed, strict=True):
        assert answer.startswith(line[:-1] + ', "y": [1.5, ')
    ids = np.array([2**64 - 1, 0], np.uint64)
    np.savez(tmp_path / "in.npz", id=ids, n=7, x=np.ones((2, 4)))
    predict("in.npz", *keep, "--output", "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert (saved["id"].dtype, saved["id"].tolist()) == (ids.dtype, ids.tolist())
        assert (saved["n"].tolist(), saved["x"].shape) == ([7, 7], (2, 4))
    predict("in.jsonl", "in.npz", *keep, "--output", "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["id"].tolist() == [*written, str(2**64 - 1), "0"]
        assert saved["n"].tolist() == [7] * 7


def test_rows_stay_aligned_up_to_a_failure_and_in_a_fixed_batch(predict, serve, tmp_path):
    serve(factory=Picky)
    serve("pairs", InPairs)
    numbers = [*range(100, 300), 13, 5]
    (tmp_path / "in.csv").write_text("a,b,c,d\n" + "".join(f"0{n},0,0,0\n" for n in numbers))
    keep = ("in.csv", "--keep", "a", "--output-format", "jsonl")
    error, *answered = sorted(predict(*keep, status=1).splitlines(), key=lambda s: s[0] == "{")
    expected = [(f"0{n}", [f"{n}.0"]) for n in numbers]
    assert [(a["a"], a["total"]) for a in lines("\n".join(answered))] == expected[:200]
    assert "line 202" in error
    assert [(a["a"], a["total"]) for a in lines(predict(*keep, model="pairs"))] == expected


def test_what_cannot_be_kept_is_refused_by_name(predict, serve, tmp_path):
    serve()
    (tmp_path / "a.csv").write_text("id,ID,total,y_0,x\n1,2,3,4,1 2 3 4\n")
    (tmp_path / "a.jsonl").write_text('{"id": 1, "x": [1,2,3,4]}\n{"x": [1,2,3,4]}\n')
    (tmp_path / "a.json").write_text('{"id": [1], "x": [[1,2,3,4], [1,2,3,4]]}')
    np.save(tmp_path / "a.npy", np.ones((2, 4)))
    np.savez(tmp_path / "a.npz", id=[1, 2, 3], x=np.ones((2, 4)))
    for words, said in {
        "a.csv --keep name": "line 1: --keep name: no column has that name; got 'id', 'ID'",
        "a.csv --keep Id": "several columns have that name",
        "a.csv --keep total": "the answers have a column of that name",
        "a.csv --keep y_0 --output out.csv": "the answers have a column of that name",
        "a.csv --keep id --output out.npy": "use .npz",
        "a.csv --keep id --whole": "--whole gives a table one answer",
        "a.csv --keep id --no-header": "names its columns",
        "a.jsonl --keep id": "line 2: --keep id: no column",
        "a.json --keep id": "expected 2 rows, got 1",
        "a.npz --keep id": "expected 2 rows, got 3",
        "a.npy --keep id": "a npy file has none",
    }.items():
        assert said in predict(*words.split(), status=1), words

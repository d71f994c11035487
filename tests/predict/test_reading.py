"""Files as people save them give the clean file's rows, or a refusal that says why and where."""

import gzip
import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker import BadRequest, TensorSpec
from broker.wire.signature import Signature
from workers.predict import json_rows
from workers.predict.reading import read_rows
from workers.predict.text import Hints

X = {"x": TensorSpec("float32", (4,))}
BOARD = {"board": TensorSpec("uint8", (2, 1, 3))}
ONE = {"x": TensorSpec("float32")}
IDS = {"ids": TensorSpec("int64", (-1,))}
TEXT = {"text": TensorSpec("str")}
BLOB = {"image": TensorSpec("bytes")}
MIXED = {"user_name": TensorSpec("str"), "x": TensorSpec("float32", (2,)), **BLOB}

NAN, INF = np.nan, np.inf
ROWS = [[1.5, 2, -3, 1234.5], [5, 0.125, 7, 8]]
BODY = "1.5,2,-3,1234.5\n5,0.125,7,8\n"
CSV = "x_0,x_1,x_2,x_3\n" + BODY
JSONL = "".join(json.dumps({"x": row}) + "\n" for row in ROWS)


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def workbook():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    return file.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(content, inputs=X, name="rows", **hints):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        pieces = list(read_rows(path, Signature(inputs, {}), Hints(**hints)))
        assert all(inputs[n].describes(a) for piece in pieces for n, a in piece.arrays.items())
        found = [[row for piece in pieces for row in piece.arrays[n].tolist()] for n in inputs]
        return found[0] if len(inputs) == 1 else list(zip(*found, strict=True))

    return read


SAME = {
    "clean": CSV,
    "no header": BODY,
    "byte-order mark": "\ufeff" + CSV,
    "mark and no header": "\ufeff" + BODY,
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "ctrl-z": CSV + "\x1a",
    "semicolons": CSV.replace(",", ";"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "decimal commas and no header": BODY.replace(",", ";").replace(".", ","),
    "quoted decimal commas": '"1,5",2,-3,"1.234,5"\n5,"0,125",7,8',
    "thousands": CSV.replace("1234.5", '"1,234.5"'),
    "spaced thousands": CSV.replace("1234.5", "1\xa0234.5"),
    "minus sign": CSV.replace("-", "\u2212"),
    "hint for excel": "sep=;\n" + CSV.replace(",", ";"),
    "bars": CSV.replace(",", "|"),
    "spaces after commas": CSV.replace(",", ", "),
    "savetxt": saved(np.savetxt, ROWS),
    "savetxt with a header": saved(np.savetxt, ROWS, delimiter=",", header="x0,x1,x2,x3"),
    "blank lines": "\n \n" + CSV.replace("\n", "\n\n"),
    "empty rows around it": ",,,\n" + CSV + ",,,\n,,,\n",
    "comment that was saved again": CSV + "# checked,,,\n",
    "title": "Positions, 2024\n\n" + CSV,
    "title and no header": "Report 2024,,,\n" + BODY,
    "comments": "# by hand\n" + BODY.replace("\n", "\n# checked\n"),
    "header case and spaces": " X 0 , X-1,x[2],X.3\n" + BODY,
    "other names": "a,b,c,d\n" + BODY,
    "columns out of order": "x3,note,x0,x1,x2\n1234.5,a,1.5,2,-3\n8,b,5,0.125,7",
    "pandas index": ",0,1,2,3\n0,1.5,2,-3,1234.5\n1,5,0.125,7,8",
    "pandas index saved twice": ",Unnamed: 0,a,b,c,d\n0,0,1.5,2,-3,1234.5\n1,1,5,0.125,7,8",
    "trailing delimiter": CSV.replace("\n", ",\n"),
    "empty first column": ",1.5,2,-3,1234.5\n,5,0.125,7,8",
    "joined files": "a,b,c,d\n1.5,2,-3,1234.5\n\ufeffa,b,c,d\n5,0.125,7,8",
    "lists in cells": 'id,x\n1,"[1.5, 2, -3, 1234.5]"\n2,[5.    0.125 7.    8.   ]',
    "json array": json.dumps(ROWS),
    "json indented": json.dumps({"x": ROWS}, indent=2),
    "json key spelt otherwise": json.dumps({"X ": ROWS}),
    "json keys in any order": '{"a":1.5,"b":2,"c":-3,"d":1234.5}\n{"d":8,"c":7,"a":5,"b":0.125}',
    "json records": json.dumps([{"id": 1, "x": row} for row in ROWS]),
    "json wrapped": json.dumps({"instances": ROWS}),
    "json quoted numbers": json.dumps([list(map(str, row)) for row in ROWS]),
    "json split": json.dumps({"columns": [0, 1, 2, 3], "index": [0, 1], "data": ROWS}),
    "json by columns": json.dumps(
        {c: {"0": a, "1": b} for c, a, b in zip("abcd", *ROWS, strict=True)}
    ),
    "json lines": JSONL,
    "json lines from windows": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "json lines of arrays": "\n".join(map(json.dumps, ROWS)),
    "json values from jq": "\n".join(json.dumps({"x": row}, indent=1) for row in ROWS),
    "npy": saved(np.save, ROWS),
    "npy in other orders": saved(np.save, np.asfortranarray(ROWS, ">f8")),
    "npz": saved(np.savez, ROWS),
    "npz with more": saved(np.savez_compressed, X=ROWS, labels=np.array([{}, {}])),
}


@pytest.mark.parametrize("kind", SAME)
def test_as_people_save_it(read, kind):
    assert read(SAME[kind]) == ROWS


REFUSED = [
    ("", X, "it holds no rows"),
    ("x0,x1,x2,x3\n", X, "it holds no rows"),
    ("[]", X, "expected some data"),
    ("[1,2,3,4]\n[]\n[5,6,7,8]", X, "line 2: x: expected some data"),
    ("1,2,x,4\n5,6,7,8", X, "line 1: column 3: expected a number, got 'x'"),
    ("1,1,NA,1,1,1", BOARD, "line 1: column 3: expected a number, got 'NA'; uint8 has no NaN"),
    ("1,1,1,1,1,", BOARD, "line 1: column 6: expected a number, got nothing"),
    (CSV + "1,2,3", X, "line 4: it has 3 cell.* and the header has 4"),
    (",1,2,3,\n,4,5,6,", X, "line 1: the empty cells at either end may be missing values"),
    ("1,2,3,4\n,,,\n5,6,7,8", X, "line 2: this empty row .*--empty-rows"),
    ("x\n1\n\n3", ONE, "line 3: this empty row"),
    ("1,2\n\n3", IDS, "line 2: this empty row"),
    ("text\nfirst\n\nthird", TEXT, "line 3: this empty row"),
    ("text\nfirst\na\rb\nthird\n", TEXT, "line 3: a lone carriage return"),
    ("sentence\nhello\ntext\nworld", TEXT, "line 3: 'text' may be in a row, or in the header"),
    ("Text 1\nText 2", TEXT, "line 1: 'Text 1' may be a header or a row"),
    ("a,b,c,d\n?,?,?,?\n" + BODY, X, "line 2: '.' may be in a row"),
    ("id,note,x\n1,a,2\n,Total,2", ONE, "line 3: 'Total' looks like a sum"),
    ("text,votes\nyes,2\nGrand Total,2", TEXT, "line 3: 'Grand Total' looks like a sum"),
    ("user name,x0,x1,image\na,1,2,\nTOTAL:,1,2,\n,,,", MIXED, "line 3: 'TOTAL:' looks like"),
    ("1e999,2,3,4", X, "line 1: column 1: '1e999' does not fit"),
    ("[9007199254740993.0]", IDS, "line 1: ids: expected int64.* not exact"),
    ('{"a":1,"b":2,"c":3,"d":4}\n{"a":1,"b":2,"c":3,"e":4}', X, "line 2: only one of .* 'd'"),
    ("text\nлюди".encode("cp1251"), TEXT, "line 2: this is not utf-8 text.*--encoding"),
    (CSV.encode("utf-16"), X, "line 1: this is not utf-8 text.*--encoding"),
    (CSV.encode("utf-16-le"), X, "line 1: it holds a NUL.*--encoding"),
    (BODY + "1,2,3", X, "line 3: expected 4 value.* got 3"),
    ("9,1,2,3,4", X, "line 1: expected 4 value.* got 5; to leave columns out"),
    (CSV + "1,2,3,4,5", X, "line 4: it has 5 cells and the header has 4"),
    ("a,b,c,d,e\n1,2,3,4,5", X, "line 1: expected 4 column.*name the right ones x_0"),
    ("x0,x1,X1,x3\n" + BODY, X, "line 1: 'X1' is there twice"),
    ("id,x\n1,2\nTotal,2", ONE, "line 3: 'Total' looks like a sum"),
    ("0,1,2,3\n" + BODY, X, "line 1: 0 to 3 may be a row, or the header .* --no-header"),
    ("1,234;2;3;4", X, "line 1: column 1: '1,234' is ambiguous.*--decimal"),
    ("1.234;2;3;4", X, "'1.234' is ambiguous"),
    ("1,5;2.5;3;4", X, "'2.5' has a decimal point, but the file's decimal mark is a comma"),
    ("1e99,2,3,4", X, "does not fit"),
    ("1,1,1,1,1,256", BOARD, "line 1: board: expected uint8.* 256"),
    ("1,1,1,1,1,0.5", BOARD, "expected uint8.* 0.5"),
    ('text\nfine\n"open\nmore', TEXT, "line 3: a quoted cell does not end"),
    ("sentence\nhello", TEXT, "line 1: 'sentence' may be a header or a row"),
    ("user name,x\nann,[1 2]", MIXED, "line 1: expected 'image'"),
    ("a,1,2,AA==", MIXED, "expected a header that names 'user_name', 'x', 'image'"),
    ("text\né\n".encode() + b"\xe9", TEXT, "line 3: this is not utf-8 text.*--encoding"),
    (b"\x89PNG\r\n\x1a\n\0\0\0\r", X, "this is not utf-8 text.*--input-format"),
    (JSONL + '{"x": [1,2,3,4],}', X, "line 3, column 17: this is not JSON"),
    ('{"x": [1,2,3,4]\n' + JSONL, X, "line 2, column 1: .* begins on line 1"),
    ('{"x": 1, "x": 2}', ONE, "the key 'x' is there twice"),
    ("[1, 2, null, 4]", IDS, "expected int64 numbers, got null"),
    ("[[1, 2, 3, 4], [1]]", X, r"line 1: row 2: x: expected rows of shape \(4,\)"),
    ('[{"x": [1,2,3,4]}, {"x": [1]}]', X, r"item 2: x: expected rows of shape \(4,\)"),
    (json.dumps([{"x": 1}, {"x": "{"}], indent=1), ONE, "line 5: 'x': expected a number"),
    ('{"a": [1], "b": [1], "c": [1], "d": [1]}', X, "may be rows or columns"),
    ("[" * 100_000, X, "this JSON cannot be read"),
    ('{"text": 5}', TEXT, "expected str, got 5"),
    ('{"image": "cat.png"}', BLOB, "expected bytes in base64"),
    ('{"user_name": ["a", "b"], "x": [1, 2], "image": ""}', MIXED, "as many rows of each"),
    (saved(np.save, np.zeros((3, 1, 2))), BOARD, r"shape \(2, 1, 3\), got shape \(3, 1, 2\)"),
    (saved(np.save, [[0] * 4, [0, 1e99, 0, 0]]), X, "row 2: x: .* does not fit"),
    (saved(np.save, np.zeros((0, 4))), X, "expected some data"),
    (saved(np.save, ROWS)[:-1], X, "not a whole .npy file"),
    (saved(np.savez, ROWS)[:-9], X, "not a whole .npz file"),
    (saved(np.save, np.array([{}])), X, "pickled objects, which are never loaded"),
    (saved(np.savez, x=np.array([{}])), X, "x: it holds pickled objects"),
    (saved(np.savez, a=ROWS, b=ROWS), X, "'x'.*'a', 'b'"),
    (saved(np.savez, a=1, b=2, c=3, d=4), X, "expected one array called 'x'"),
    (saved(np.save, ROWS), MIXED, "use .npz"),
    (workbook(), X, "save a spreadsheet as CSV"),
]


@pytest.mark.parametrize(("content", "inputs", "why"), REFUSED, ids=[why for *_, why in REFUSED])
def test_a_refusal_says_why_and_where(read, content, inputs, why):
    with pytest.raises(BadRequest, match=f"rows[.a-z]*: .*{why}"):
        read(content, inputs, "rows.csv" if inputs is TEXT and content[0] != "{" else "rows")


def test_options_settle_what_is_ambiguous(read):
    assert read("0,1,2,3\n" + BODY, header=True) == ROWS
    assert read("0,1,2,3\n" + BODY, header=False) == [[0, 1, 2, 3], *ROWS]
    assert read("1,125;2;3;4", decimal=",") == [[1.125, 2, 3, 4]]
    assert read("1,125;2;3;4", decimal=".") == [[1125, 2, 3, 4]]
    assert read("sentence\nwell, yes", TEXT, "t.csv", header=True) == ["well, yes"]
    assert read("text\nлюди".encode("cp1251"), TEXT, "t.csv", encoding="cp1251") == ["люди"]
    assert read("text\n[a]", TEXT, format="lines") == ["text", "[a]"]
    assert read("Notes\ntext\nfirst", TEXT, "t.csv", header=True) == ["first"]
    for content, name in [("text\na\n\nb\n\n", "t.csv"), ("a\n\nb\n\n", "t.txt")]:
        assert read(content, TEXT, name, keep_empty=True) == ["a", "", "b", ""]
        assert read(content, TEXT, name, keep_empty=False) == ["a", "b"]
    with pytest.raises(BadRequest, match="line 1: this empty row"):
        read("\na", TEXT, "t.txt")


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("x0,x1,x2,x3\n,NA,inf,-Infinity\n1,,,", [[NAN, NAN, INF, -INF], [1, NAN, NAN, NAN]]),
        (",2,3,4\n,6,7,8", [[NAN, 2, 3, 4], [NAN, 6, 7, 8]]),
        ("1,2,3,\n5,,,", [[1, 2, 3, NAN], [5, NAN, NAN, NAN]]),
        ("1,5;;;\n;2;3;4", [[1.5, NAN, NAN, NAN], [NAN, 2, 3, 4]]),
        ("id,a,b,c,d\nk,,,,\nm,1,2,3,4", [[NAN] * 4, [1, 2, 3, 4]]),
        ("id,x0,x1,x2,x3\n# 1,5,,,\n# a note", [[5, NAN, NAN, NAN]]),
        ('a,b,c,d\n1,2,3,4\n"","","",""', [[1, 2, 3, 4], [NAN] * 4]),
        ('[null, NaN, "Infinity", -Infinity]', [[NAN, NAN, INF, -INF]]),
        (saved(np.save, [NAN, 1, INF, -INF]), [[NAN, 1, INF, -INF]]),
    ],
    ids=range(9),
)
def test_missing_and_infinite_numbers(read, content, rows):
    np.testing.assert_array_equal(read(content), rows)


def test_a_later_number_settles_the_decimal_mark(read):
    assert read("1,125;1.000;3;4\n0,5;6;7;8") == [[1.125, 1000, 3, 4], [0.5, 6, 7, 8]]


def test_one_row_or_many_whole_or_flat(read):
    board = [[[1, 0, 1]], [[0, 1, 0]]]
    for one in (board, [1, 0, 1, 0, 1, 0], [True, False] * 3):
        assert read(json.dumps(one), BOARD) == read(saved(np.save, one), BOARD) == [board]
        assert read(json.dumps([one] * 2), BOARD) == [board] * 2
    assert read("1,0,1.0,FALSE,True,0", BOARD) == [board]
    assert read("0\n1\n2", ONE) == read("[0, 1, 2]", ONE) == read("x\n0\n1\n2", ONE) == [0, 1, 2]


def test_rows_of_varying_length(read):
    rows = [[5, 2**60 + 1], [7], [1, 2, 3]]
    assert read("\n".join(map(json.dumps, rows)), IDS) == read(json.dumps(rows), IDS) == rows
    assert read("[1]\n[]\n[2]", IDS) == read('ids\n1\n""\n2', IDS) == [[1], [], [2]]
    assert read("\n".join(",".join(map(str, row)) for row in rows), IDS) == rows
    assert read(f"ids0,ids1,ids2\n5,{2**60 + 1},\n7,,\n1,2,3", IDS) == rows


def test_text_stays_text(read):
    texts = ["007", "a, b; c", 'say "hi"', "# é"]
    assert read('id,Text\n1,007\n2,"a, b; c"\n3,"say ""hi"""\n4,# é', TEXT, "t.csv") == texts
    assert read("\r\n".join(texts), TEXT, "t.txt") == read("\n".join(texts), TEXT) == texts
    assert read(json.dumps(texts), TEXT) == read(saved(np.save, texts), TEXT) == texts
    assert read('text\r\n"two\r\nlines"\r\n', TEXT, "t.csv") == ["two\nlines"]
    assert read('text\r"two\rlines"\r', TEXT, "t.csv") == ["two\nlines"]
    assert read('text\n"lone\rreturn"\n', TEXT, "t.csv") == ["lone\rreturn"]
    assert read('text\nfirst\n""\nthird\n""', TEXT, "t.csv") == ["first", "", "third", ""]
    assert read("id,text\n1,a;text\n2,total", TEXT, "t.csv") == ["a;text", "total"]
    assert read("text\nText 1\nTotal", TEXT, "t.csv") == ["Text 1", "Total"]


def test_bytes_are_a_whole_file_or_base64(read):
    assert read(b"\x89PNG\0\r\n", BLOB, "cat.png") == [b"\x89PNG\0\r\n"]
    assert read('["AP8=", "YQ=="]', BLOB, "b.json") == [b"\0\xff", b"a"]


def test_a_string_that_may_be_bytes(read):
    file = {"file": TensorSpec("str", binary=True)}
    assert read(b"\x89PNG\xff", file, "cat.png") == [b"\x89PNG\xff"]
    assert read("a\nb", file, "words.dat") == read("a\nb", file, "words.txt") == ["a", "b"]
    assert read('[{"b64": "/w=="}, "a"]', file, "f.json") == [b"\xff", "a"]
    assert read('file\n"{""b64"": ""/w==""}"\na', file, "f.csv") == [b"\xff", "a"]


def test_several_inputs(read):
    rows = [("ann", [1.5, 2], b"\1"), ("bo", [3, 4], b"a")]
    table = "Export\nImage;x1;User Name;x0\nAQ==;2;ann;1,5\nYQ==;4;bo;3"
    columns = {"user_name": ["ann", "bo"], "x": [[1.5, 2], [3, 4]], "image": ["AQ==", "YQ=="]}
    assert read(table, MIXED) == read(json.dumps(columns), MIXED) == rows
    assert read(saved(np.savez, **columns | {"image": [b"\1", b"a"]}), MIXED) == rows


def test_gzip(read):
    assert read(gzip.compress(CSV.encode()), name="rows.csv.gz") == ROWS
    with pytest.raises(BadRequest, match="not a whole gzip file"):
        read(gzip.compress(CSV.encode())[:-4], name="rows.csv.gz")


def test_json_lines_may_pass_the_limit_of_a_document(read, monkeypatch):
    monkeypatch.setattr(json_rows, "LONGEST", 100)
    assert read(JSONL * 10) == ROWS * 10
    with pytest.raises(BadRequest, match=r"JSON Lines and \.npy have no limit"):
        read(json.dumps(ROWS * 10, indent=1))


@settings(max_examples=60)
@given(
    st.lists(
        st.lists(
            st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=4, max_size=4
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]),
    st.sampled_from(["", "x0,x1,x2,x3\n", "A title\na,b,c,d\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_numbers_come_back_exactly(read, rows, marks, top, encoding):
    table = top + "\r\n".join(",".join(f"{number:.9e}" for number in row) for row in rows)
    assert (
        read(table.translate(str.maketrans(",.", marks)).encode(encoding), encoding=encoding)
        == rows
    )


PIECES = [
    *',;\t "[]{}:.#\n\n\n01',
    "x",
    "x0",
    "text",
    "ids",
    "null",
    '"x"',
    '"data"',
    "1e999",
    "9" * 30,
]


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(PIECES), max_size=14).map("".join),
    st.sampled_from([X, ONE, IDS, TEXT, MIXED]),
    st.sampled_from(["f.csv", "f.json"]),
    st.sampled_from([None, True, False]),
)
def test_any_text_gives_rows_or_a_refusal(read, content, inputs, name, header):
    try:
        outcome = read(content, inputs, name, header=header)
    except BadRequest as error:
        outcome = name in str(error)
    assert outcome

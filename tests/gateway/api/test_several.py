import base64
import io
import json

import numpy as np
import pytest

MODELS = ["echo", "mirror", "player", "running", "scale", "shout", "wild"]
ROW = [1, 2, 3, 4]


def b64(blob):
    return base64.b64encode(blob).decode()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_home_lists_the_models(gateway):
    home = gateway.get("/").json()
    assert home["models"] == MODELS
    assert "/docs" in home["message"]


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {"x": ROW, "text": "é [1]", "image": b64(b"IMG\xff")}},
        {"data": {"x": json.dumps(ROW), "text": "é [1]", "image": b64(b"IMG\xff")}},
        {"data": {"x": json.dumps(ROW), "text": "é [1]"}, "files": {"image": b"IMG\xff"}},
        {"files": {"x": npy(np.array(ROW)), "text": "é [1]".encode(), "image": b"IMG\xff"}},
    ],
    ids=["json", "form", "multipart", "files"],
)
def test_every_model_answers_and_a_missing_input_fails_only_its_own(gateway, request_):
    response = gateway.post("/predict", **request_)
    results = response.json()
    assert (response.status_code, list(results)) == (200, MODELS)
    predictions = {"y": ROW, "total": [10]}
    assert results["scale"] == {"status": "success", "version": 0, "predictions": predictions}
    assert results["shout"]["predictions"] == {"loud": "É [1]", "length": 5}
    assert results["mirror"]["predictions"] == {"mirrored": b64(b"\xffGMI")}
    assert results["player"]["status"] == "failed"
    assert "'board'" in results["player"]["error"]


def test_models_and_a_version_can_be_chosen(gateway):
    fields = {"model": "shout, scale", "x": json.dumps(ROW), "text": "a"}
    results = gateway.post("/predict?version=triple", data=fields).json()
    assert list(results) == ["shout", "scale"]
    assert results["scale"]["predictions"]["y"] == [3, 6, 9, 12]
    assert results["shout"]["code"] == "unknown_version"
    assert gateway.post("/predict", data=fields | {"version": "triple"}).json() == results


def test_repeated_fields_are_rows(gateway):
    files = [("image", b"IMG1"), ("image", b"IMG2")]
    mirrored = gateway.post("/predict?model=mirror", files=files).json()["mirror"]["predictions"]
    assert mirrored == {"mirrored": [b64(b"1GMI"), b64(b"2GMI")]}


def test_json_that_calls_itself_a_form_is_read(gateway):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = gateway.post("/predict", data='{"text": "a"}', headers=headers)
    assert response.json()["shout"]["status"] == "success"


@pytest.mark.parametrize("route", ["/predict", "/batch_predict"])
def test_an_unknown_name_is_a_400_that_lists_the_known(gateway, route):
    response = gateway.post(route, json={"model": "scale,scael", "columns": [], "data": []})
    assert response.status_code == 400
    assert response.json()["error"] == f"there is no model 'scael'; known: {', '.join(MODELS)}"


@pytest.mark.parametrize(
    ("model", "request_", "cause"),
    [
        ("scale", {"data": {"x": "[1, 2"}}, "JSON"),
        ("scale", {"json": {"x": [0] * 100_000 + ["a" * 500_000]}}, "numbers"),
        ("scale", {"files": {"x": npy(np.array([{}], object))}}, ".npy"),
        ("mirror", {"json": {"image": "not base64!"}}, "base64"),
        ("mirror", {"files": {"image": b"a text"}}, "not an image"),
        ("shout", {"data": '{"text": ' + "[" * 200 + "]" * 200 + "}"}, "axes"),
    ],
)
def test_a_bad_value_fails_its_model_and_says_why(gateway, model, request_, cause):
    result = gateway.post("/predict", **request_).json()[model]
    assert result["status"] == "failed"
    assert cause in result["error"]


def every_route(gateway, model, name, datatype, text):
    """What each route and encoding says of one row, given as JSON text."""
    size = text.count(",") + 1
    tensor = f'{{"name":"{name}", "datatype":"{datatype}", "shape":[1,{size}], "data":{text}}}'
    yield gateway.post(f"/v2/models/{model}/infer", data=f'{{"inputs": [{tensor}]}}').text
    path = f"predict?model={model}"
    yield gateway.post(f"/{path}", data=f'{{"{name}": {text}}}').text
    yield gateway.post(f"/{path}", data={name: text}).text
    yield gateway.post(f"/{path}", files={name: text}).text
    for cell in (text, json.dumps(text)):
        yield gateway.post(
            f"/batch_{path}", data=f'{{"columns":["{name}"],"data":[[{cell}]]}}'
        ).text


@pytest.mark.parametrize("number", [2**63, -(2**63) - 1, 2**64, 10**400, "9007199254740993.0", 0.5])
def test_an_integer_that_does_not_fit_is_refused(gateway, number):
    for said in every_route(gateway, "running", "series", "INT64", f"[{number}, 0]"):
        assert "does not fit" in said


def test_an_integer_that_fits_is_exact(gateway):
    for said in every_route(gateway, "running", "series", "INT64", f"[{2**53 + 1}, 2.0]"):
        assert f"[{2**53 + 1},{2**53 + 3}]" in said


def test_no_datatype_on_the_way_rounds_an_integer(gateway):
    assert "does not fit FP32" in next(
        every_route(gateway, "running", "series", "FP32", "[16777217]")
    )
    said = gateway.post("/predict?model=running", files={"series": npy(np.uint64([2**63]))}).text
    assert "does not fit" in said


@pytest.mark.parametrize("text", ["[NaN, Infinity, -Infinity, 1]", '[null, "Infinity", "-inf", 1]'])
def test_numbers_that_are_not_finite_are_taken(gateway, text):
    for said in every_route(gateway, "scale", "x", "FP32", text):
        assert '[null,"Infinity","-Infinity",1.0]' in said


@pytest.mark.parametrize("route", ["/predict", "/batch_predict"])
def test_a_sequence_is_refused(gateway, route):
    body = {"model": "scale", "x": ROW, "columns": ["x"], "data": [[ROW]]}
    for response in (
        gateway.post(f"{route}?sequence_id=7", json=body),
        gateway.post(route, json=body | {"sequence_id": 7}),
    ):
        assert "sequence_id is not supported" in response.text


def test_a_form_is_neither_garbled_nor_cut_short(gateway):
    said = gateway.post("/predict?model=shout", files={"text": (None, b"caf\xe9")}).text
    assert "expected UTF-8" in said
    part = b'--b\r\nContent-Disposition: form-data; name="text"\r\n\r\nhello'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert "closing boundary" in gateway.post("/predict", data=part, headers=headers).text
    assert "HELLO" in gateway.post("/predict", data=part + b"\r\n--b--", headers=headers).text


def test_a_dataset_whose_cells_name_files(gateway):
    table = {
        "columns": ["image", "x", "series"],
        "index": ["p", "q", "r"],
        "data": [["a.img", ROW, [1, 2]], ["b.img", "[0, 0, 0, 1]", [5]], ["a.img", ROW, [3, 4]]],
    }
    files = [("a.img", ("a.img", b"IMGa")), ("upload", ("b.img", b"IMGb"))]
    results = gateway.post(
        "/batch_predict", data={"dataset": json.dumps(table)}, files=files
    ).json()
    assert results["scale"]["predictions"] == {
        "index": ["p", "q", "r"],
        "columns": ["y", "total"],
        "data": [[ROW, [10]], [[0, 0, 0, 1], [1]], [ROW, [10]]],
    }
    assert results["mirror"]["predictions"]["data"] == [
        [b64(c + b"GMI")] for c in (b"a", b"b", b"a")
    ]
    assert results["running"]["predictions"]["data"] == [[[1, 3]], [[5]], [[3, 7]]]
    assert "'text'" in results["shout"]["error"]


def test_a_bad_cell_is_named_and_an_empty_table_is_answered(gateway):
    def scale(rows):
        dataset = {"columns": ["x"], "data": rows}
        return gateway.post("/batch_predict", json={"dataset": dataset}).json()["scale"]

    assert scale([[ROW], [[1]]])["error"] == "x[1]: expected shape (4,), got (1,)"
    assert scale([])["predictions"] == {"index": [], "columns": ["y", "total"], "data": []}


@pytest.mark.parametrize(
    ("dataset", "status"),
    [
        ("nonsense", 400),
        ({"columns": ["x", "x"], "data": []}, 400),
        ({"columns": ["x"], "data": [[1, 2]]}, 400),
        ({"columns": ["x"], "data": [[1]], "index": []}, 400),
        ({"columns": ["x"], "data": [[1]], "index": [2**64]}, 400),
        ({"columns": ["x"], "data": [[1]] * 70_000}, 413),
        ({"columns": ["image"], "data": [["big"]] * 1000}, 413),
    ],
)
def test_tables_that_cannot_be_taken(gateway, dataset, status):
    files = {"dataset": json.dumps(dataset), "big": bytes(100_000)}
    assert gateway.post("/batch_predict", files=files).status_code == status

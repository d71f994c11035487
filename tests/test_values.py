import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from broker import BadRequest
from broker.wire.tensors import NUMERIC
from workers.values import from_json, read_split, to_json


def through_json(array, dtype):
    return from_json(json.loads(json.dumps(to_json(array, dtype), allow_nan=False)), dtype, "x")


@settings(max_examples=150, derandomize=True)
@given(arrays(st.sampled_from(list(NUMERIC)), array_shapes(min_dims=0, max_dims=3, max_side=3)))
def test_every_number_survives_strict_json(array):
    np.testing.assert_array_equal(through_json(array, array.dtype.name), array, strict=True)


def test_how_what_json_lacks_is_spelt():
    odd = np.float32([np.nan, np.inf, -np.inf, 0.1])
    assert to_json(odd, "float32") == [None, "Infinity", "-Infinity", 0.1]
    assert to_json(odd[1], "float32") == "Infinity"
    blobs = np.array([b"\xff\x00", b"ok"], object)
    assert to_json(blobs, "bytes") == ["/wA=", "b2s="]
    assert to_json(blobs, "str") == [{"b64": "/wA="}, "ok"]
    assert to_json(blobs[0], "str") == {"b64": "/wA="}
    assert through_json(blobs, "bytes").tolist() == [b"\xff\x00", b"ok"]
    assert through_json(blobs, "str").tolist() == [b"\xff\x00", "ok"]
    assert to_json(np.zeros((2, 0)), "float64") == to_json(np.zeros((2, 0)), "str") == [[], []]


def test_other_writers_spellings_are_read():
    given = json.loads('[NaN, null, "NaN", Infinity, "Inf", -Infinity, "-inf", 1e30]')
    expected = np.float32([*[np.nan] * 3, np.inf, np.inf, -np.inf, -np.inf, 1e30])
    np.testing.assert_array_equal(from_json(given, "float32", "x"), expected, strict=True)
    assert from_json([10**30], "float64", "x").tolist() == [1e30]
    assert from_json({"b64": "/wA="}, "bytes", "x").item() == b"\xff\x00"


def test_large_integers_stay_exact_beside_other_numbers():
    assert from_json([1.0, 2**53 + 1], "int64", "x").tolist() == [1, 2**53 + 1]
    assert from_json([0, 2**64 - 1], "uint64", "x").tolist() == [0, 2**64 - 1]


@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        ([256], "uint8", "256"),
        ([2], "bool", "does not fit"),
        ([0.5], "int32", "0.5"),
        ([2**63], "int64", "does not fit"),
        ([-1, 2**63], "uint64", "does not fit"),
        ([-(2**63) - 1], "int64", "-9223372036854775809"),
        ([float(-(2**63) - 1)], "int64", "not exact"),
        ([float(2**53 + 1)], "int64", "not exact"),
        ([float("nan")], "int64", "nan"),
        ([None], "int64", "null"),
        (["NaN"], "int64", "'NaN'"),
        ([1e300], "float32", "does not fit"),
        ([10**400], "float64", "does not fit"),
        (["1"], "float32", "'1'"),
        ([[1], [1, 2]], "float32", "unequal"),
        ([[1], 2], "float32", "unequal"),
        ([None], "str", "expected str"),
        ([{"b64": "!"}], "str", "base64"),
        ([{"b64": 1}], "bytes", "base64"),
    ],
)
def test_what_would_change_is_refused(value, dtype, cause):
    with pytest.raises(BadRequest, match=f"^x: .*{cause}"):
        from_json(value, dtype, "x")


def test_a_split_table():
    assert read_split({"columns": ["a", 1], "data": [[1, 2]]}) == (["a", "1"], [[1, 2]])
    with pytest.raises(BadRequest, match="twice"):
        read_split({"columns": ["1", 1], "data": []})
    with pytest.raises(BadRequest, match="rows of 1 cells"):
        read_split({"columns": ["a"], "data": [[1, 2]]})

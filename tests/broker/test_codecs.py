import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from broker import BadRequest, Episode, Sparse, TensorSpec
from broker.wire.convert import as_dtype
from broker.wire.episodes import decode_episode, encode_episode
from broker.wire.messages import MAX_ITEMS, find_address, pack, unpack
from broker.wire.signature import Signature
from broker.wire.tensors import NUMERIC, decode_tensor, encode_tensor
from tests.broker.hostile import SEEDS, SIGNATURE, decode_either, decode_request, mutate

any_arrays = arrays.arrays(
    st.sampled_from(sorted(NUMERIC)), arrays.array_shapes(min_dims=0, max_dims=4, min_side=0)
)


def over_the_wire(array):
    return decode_tensor(msgpack.unpackb(pack(encode_tensor(array))), "x")


@given(any_arrays)
def test_any_array_comes_back_the_same_even_if_it_was_not_contiguous(array):
    for sent in (array, array.T):
        np.testing.assert_array_equal(over_the_wire(sent), sent, strict=True)


@given(st.lists(st.text(), min_size=1) | st.lists(st.binary(), min_size=1))
def test_text_and_blobs_come_back_the_same(items):
    assert over_the_wire(as_dtype(items, type(items[0]).__name__, "x")).tolist() == items


@given(any_arrays, st.sampled_from([name for name in NUMERIC if "float" not in name]))
def test_a_conversion_to_integers_is_exact_or_refused(array, dtype):
    try:
        converted = as_dtype(array, dtype, "x")
    except BadRequest:
        limits = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        assert any(not limits[0] <= x <= limits[1] or x % 1 for x in array.ravel().tolist())
    else:
        assert converted.tolist() == array.tolist()


def test_huge_integers_in_a_list_are_not_rounded():
    assert as_dtype([1, 2**63 + 1], "uint64", "x").tolist() == [1, 2**63 + 1]
    assert as_dtype([1.0, 2**53 + 1], "int64", "x").tolist() == [1, 2**53 + 1]
    with pytest.raises(BadRequest, match="does not fit"):
        as_dtype([-1, 2**63 + 1], "uint64", "x")


@given(arrays.arrays(bool, arrays.array_shapes(min_dims=2, max_dims=3)))
def test_a_mask_survives_being_sparse(mask):
    assert (Sparse.from_dense(mask).to_dense(mask[0].size).reshape(mask.shape) == mask).all()


def test_dense_and_sparse_episodes_are_the_same_on_the_wire():
    signature = Signature(
        {"x": TensorSpec("uint8", (1,))}, {"policy": TensorSpec("float32", (2, 2))}
    )
    steps = ([[0], [1]], [0, 3], [1, -1])
    dense = np.array([[[1, 0], [0, 0]], [[0, 0.25], [0, 0.75]]])
    bodies = {
        encode_episode("a", Episode(*steps, policies, legal), signature)
        for policies in (dense, dense.reshape(2, 4), [([0], [1.0]), ([1, 3], [0.25, 0.75])])
        for legal in (dense > 0, (dense > 0).astype(np.float32), [[0], [1, 3]])
    }
    [body] = bodies
    assert (decode_episode(body, signature, 1000).policies.to_dense(4) == dense.reshape(2, 4)).all()


def test_the_seeds_of_the_fuzzer_are_valid():
    assert decode_request(SEEDS[0], SIGNATURE, 1000).rows == 2
    assert decode_episode(SEEDS[1], SIGNATURE, 1000).actions.tolist() == [0, 3]


@settings(max_examples=1500)
@given(st.binary(min_size=2, max_size=5))
def test_odd_fields_are_accepted_or_refused_but_never_crash(choices):
    decode_either(mutate(choices))


@given(st.sampled_from(SEEDS), st.integers(0, 400), st.binary(max_size=4))
def test_damaged_bytes_are_accepted_or_refused_but_never_crash(seed, at, junk):
    decode_either(seed[:at] + junk + seed[at + len(junk) :])
    decode_either(seed[:at])


def test_a_small_body_cannot_unpack_into_a_great_many_objects():
    body = msgpack.packb({"v": 1, "id": "a", "junk": [[[]] * 1000] * (MAX_ITEMS // 1000)})
    with pytest.raises(BadRequest, match="more than 131,072 items"):
        unpack(body, 1 << 20)
    assert find_address(body).reply_to == "a"

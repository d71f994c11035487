"""The built-in networks: registering them, and each runtime against Keras."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from broker.wire.errors import BadRequest, ModelError, UnknownModel
from tests.models.builders import assert_like_keras, load_current, trained, version_of
from tests.support.games import Darts, NimForThree, Pig
from tests.support.waiting import wait_until
from workers.games import load_game
from workers.models.formats.weights import pack, set_weights, shapes_of, unpack, weights_of
from workers.models.resnet.residual import Residual, _slides
from workers.models.resnet.residual_keras import build_keras, measure
from workers.models.resnet.residual_numpy import forward
from workers.models.samples import sample_batch

CONNECT_FOUR = "examples/connect_four.py:ConnectFour"


@pytest.mark.parametrize(
    ("game", "changes"),
    [
        *((game, {}) for game in ("tablut", "reversi", "tictactoe", CONNECT_FOUR)),
        ("tablut", {"blocks": 1, "filters": 5, "policy": (9, 9, 32), "spatial": False}),
        ("tests.support.games:NimForThree", {"dtype": "float32"}),
        ("tests.support.games:Darts", {"board": (2, 1, 3), "others": 3, "terrain": ("000102",)}),
        ("reversi", {"blocks": 4, "filters": 24, "policy": (8, 8)}),
    ],
)
def test_litert_at_every_batch_size_and_its_reference_equal_keras(source, game, changes):
    opened = source("net", game=game, runtime="litert")
    network = replace(Residual.for_game(load_game(game)), **changes)
    for seed in (1, 2):  # the second reuses the first's graph and plan
        weights = trained(network.seed(seed), seed)
        version = version_of(network.manifest(None), weights)
        model = opened.load(version, weights)
    keras_model = opened.keras_model(version, weights)
    assert model.runtime == "litert"
    assert_like_keras(model, keras_model, sizes=range(1, 65))
    reference = SimpleNamespace(
        inputs=model.inputs,
        outputs=model.outputs,
        predict=lambda batch: forward(network, unpack(weights), batch["board"]),
    )
    assert_like_keras(reference, keras_model, tolerance=1e-5)
    assert measure(keras_model) == network


def test_a_flat_board_gets_dense_layers_and_a_third_side_a_value():
    flat, three = Residual.for_game(Pig()), Residual.for_game(NimForThree())
    assert (flat.shapes()["stem/kernel"], flat.shapes()["block1_out/kernel"]) == (
        (18, 128),
        (128, 128),
    )
    assert "other_values" not in flat.signature.outputs
    assert three.signature.outputs["other_values"].shape == (2,)
    assert Residual.for_game(Darts()).signature.inputs["board"].dtype == "float32"
    for network in (flat, three):
        assert network.to_json()["format"] == 2
        assert Residual.from_json(network.to_json()) == network
        fresh = forward(network, unpack(network.seed(0)), np.ones((1, *network.board), "u1"))
        assert [name for name, output in fresh.items() if output.any()] == ["policy"]


def test_a_run_that_began_with_convolutions_on_a_flat_board_keeps_them(source, registry):
    first = replace(Residual.for_game(Pig()), flat=False, filters=16)
    manifest = first.manifest("pig")
    assert manifest.architecture["format"] == 1
    assert manifest.architecture.keys().isdisjoint({"flat", "dtype", "others"})
    registry().register(manifest, first.seed(0), manifest.digest(b""))
    catalog = source("net", game="tests.support.games:Pig").register(registry())
    assert [version.manifest for version in catalog.versions.values()] == [manifest]


def test_the_policy_head_pairs_each_tablut_move_with_its_own_two_squares():
    game = load_game("tablut")
    for action in game.legal(state := game.initial()):
        squares = divmod(_slides(9)[action], 81)
        named = "-".join(f"{'abcdefghi'[square % 9]}{square // 9 + 1}" for square in squares)
        assert named == game.format_move(state, action)


def test_tensorflow_versions_share_a_graph_and_keep_their_own_weights(source):
    opened, network = source("tictactoe", runtime="tensorflow"), small_network()
    weights = [trained(network.seed(0), seed) for seed in (1, 2)]
    versions = [version_of(network.manifest(None), each) for each in weights]
    models = [opened.load(*pair) for pair in zip(versions, weights, strict=True)]
    for model, version, each in zip(models, versions, weights, strict=True):
        assert model.runtime == "tensorflow"
        assert_like_keras(model, opened.keras_model(version, each))


@pytest.mark.parametrize("runtime", ["litert", "tensorflow"])
def test_replies_equal_keras_under_load_and_across_swaps(source, registry, serve, fleet, runtime):
    network = small_network()
    seeds = [network.seed(0), *(trained(network.seed(0), seed) for seed in (1, 2, 3))]
    boards, reference = sample_batch(network.signature.inputs, 40)["board"], build_keras(network)
    expected = [set_weights(reference, weights) or reference(boards) for weights in seeds]
    serve([source("net", "tictactoe", blocks=1, filters=8, runtime=runtime)])

    def versions_in_a_burst():
        parts = [slice(start, start + 1 + start % 9) for start in range(30)]
        replies = [future.result() for future in [fleet.submit("net", boards[p]) for p in parts]]
        for part, reply in zip(parts, replies, strict=True):
            for name, wanted in expected[reply.version].items():
                np.testing.assert_allclose(reply[name], wanted.numpy()[part], rtol=0, atol=1e-4)
        return {reply.version for reply in replies}

    for number in (1, 2, 3):
        registry().publish(network.manifest("tictactoe"), seeds[number])
        wait_until(lambda number=number: versions_in_a_burst() == {number})


def test_a_seed_is_what_keras_would_store():
    network = Residual.for_game(load_game("tablut"))
    model = build_keras(network)
    assert shapes_of(model) == network.shapes()
    set_weights(model, network.seed(3))
    assert weights_of(model) == network.seed(3) != network.seed(4)


def test_results_outlive_the_next_call(source, registry):
    model = load_current(source("tictactoe"), registry())
    boards = sample_batch(model.inputs, 2)["board"]
    first = model.predict({"board": boards[:1]})["policy"]
    kept = first.copy()
    assert not np.array_equal(model.predict({"board": boards[1:]})["policy"], kept)
    assert np.array_equal(first, kept)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda arrays: b"garbage", "not valid safetensors"),
        (lambda arrays: pack({**arrays, "stem/kernel": np.ones(3, "f4")}), "expected .3, 3, 2, 8"),
        (lambda arrays: pack({**arrays, "extra": np.ones(3, "f4")}), "'extra': expected nothing"),
        (lambda arrays: pack({**arrays, "value_logit/bias": np.full(1, np.nan, "f4")}), "NaN"),
    ],
)
def test_bad_weights_are_refused_whole(source, damage, message):
    network = small_network()
    weights = damage(unpack(network.seed(1)))
    with pytest.raises(ModelError, match=message):
        source("tictactoe").load(version_of(network.manifest(None), weights), weights)
    model = build_keras(network)
    before = weights_of(model)
    with pytest.raises(ModelError, match=message):
        set_weights(model, weights)
    assert weights_of(model) == before


def test_processes_that_start_together_agree_on_one_version_0(source, registry):
    starters = [(source("tictactoe"), registry()) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        catalogs = list(pool.map(lambda pair: pair[0].register(pair[1]), starters))
    assert {tuple(catalog.versions) for catalog in catalogs} == {(0,)}
    assert len({catalog.latest.digest for catalog in catalogs}) == 1
    assert catalogs[0].latest.manifest.game == "tictactoe"


def test_a_new_size_is_the_next_version_and_an_old_one_comes_back(source, registry):
    def start(**sizes):
        catalog = source("tablut", **sizes).register(registry())
        architecture = catalog.resolve().manifest.architecture
        return catalog.resolve().number, architecture["blocks"], architecture["filters"]

    assert start() == (0, 3, 16)
    assert start(blocks=3) == (0, 3, 16)
    assert start(filters=8) == (1, 3, 8)
    assert start() == (1, 3, 8)
    assert start(blocks=1) == (2, 1, 8)
    assert start(blocks=3, filters=16) == (0, 3, 16)


def test_a_registered_network_needs_neither_its_game_nor_its_size(source, registry):
    source("four", game=CONNECT_FOUR, blocks=1, filters=8).register(registry())
    assert load_current(source("four"), registry()).outputs["policy"].shape == (7,)
    assert source("four", blocks=2).register(registry()).latest.manifest.game == "connectfour"


def test_an_unknown_name_and_a_changed_signature_are_refused(source, registry):
    with pytest.raises(UnknownModel, match="'tablt' is neither registered nor built in"):
        source("tablt").register(registry())
    source("net", "tictactoe").register(registry())
    with pytest.raises(BadRequest, match="signature never changes"):
        source("net", "reversi").register(registry())


def test_a_newer_architecture_format_is_refused(source):
    manifest = small_network().manifest(None)
    newer = replace(manifest, architecture={**manifest.architecture, "format": 99})
    with pytest.raises(ModelError, match="upgrade plyfleet"):
        source("tictactoe").load(version_of(newer, b""), b"")


def small_network():
    return replace(Residual.for_game(load_game("tictactoe")), blocks=1, filters=8)

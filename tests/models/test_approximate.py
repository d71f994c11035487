"""int8, when it is taken up and given up, and the policy head that computes only what is read."""

import logging
import threading
from dataclasses import replace

import numpy as np
import pytest

from broker.wire.signature import Signature, TensorSpec
from tests.models.builders import trained
from tests.support.serving import FactorySource, ThreadWorker
from tests.support.waiting import wait_until
from workers.games import load_game
from workers.models.formats.weights import unpack
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_litert import load_residual
from workers.models.resnet.residual_numpy import forward
from workers.models.runtimes import approximate, faithfulness
from workers.models.runtimes.approximate import Approximator, Row
from workers.models.runtimes.backend import load_keras
from workers.models.runtimes.conversion import _convert_graph
from workers.models.runtimes.faithfulness import unfaithfulness
from workers.models.runtimes.finite import WhileFinite
from workers.models.runtimes.int8 import Quantizer
from workers.models.runtimes.litert import LiteRTModel, Program, Runner
from workers.models.samples import sample_batch

SLIDING = Residual((3, 6, 6), (6, 6, 20), (), spatial=True, blocks=1, filters=16, slides=True)
DENSE = replace(Residual.for_game(load_game("tictactoe")), blocks=1)


def model_of(network, seed=1):
    return load_residual(network, unpack(trained(network.seed(0), seed)), max_batch=8)


def rows_of(batch):
    return [
        Row(dict(zip(batch, row, strict=True)), None) for row in zip(*batch.values(), strict=True)
    ]


def in_int8(model, batch):
    """The outputs with each span."""
    quantizer, program = Quantizer(model.program.content), model.program
    ranges = Runner(Program(quantizer.observer(), program.signature), batch).extremes(batch)
    programs = {n: program._replace(content=quantizer.write(ranges, n)) for n in quantizer.spans()}
    return {span: Runner(each, batch).run(batch) for span, each in programs.items()}


@pytest.fixture
def share(monkeypatch):
    """int8's share of float32's time, which a test must not leave to the machine."""
    share = [0.5]
    monkeypatch.setattr(approximate, "_seconds", lambda some, _: [1, *share * (len(some) - 1)])
    return share


@pytest.mark.parametrize("rows", [1, 4, 13])
def test_a_sliding_head_is_cut_from_the_graph_and_gives_the_same_entries(rows):
    model, random = model_of(SLIDING), np.random.default_rng(rows)
    assert model.program.pairs
    batch = sample_batch(model.inputs, rows)
    wanted = forward(SLIDING, unpack(trained(SLIDING.seed(0), 1)), batch["board"])["policy"]
    places = np.concatenate([r * 720 + random.integers(720, size=r % 3 * 9) for r in range(rows)])
    np.testing.assert_allclose(model.predict(batch)["policy"], wanted, atol=1e-4, strict=True)
    selected = model.predict_selected(batch, {"policy": places})["policy"]
    np.testing.assert_allclose(selected, wanted.take(places), atol=1e-4, strict=True)


@pytest.mark.parametrize(("network", "spans"), [(SLIDING, [1, 2, 3, 6]), (DENSE, [1, 3])])
def test_every_span_gives_the_same_answers_which_are_near_the_exact_ones(network, spans):
    model = model_of(network)
    batch = sample_batch(model.inputs, 48)
    answers, exact = in_int8(model, batch), model.predict(batch)
    assert list(answers) == spans
    assert not np.array_equal(answers[1]["policy"], exact["policy"])
    for outputs in answers.values():
        assert unfaithfulness(network.signature, exact, outputs, [None] * 48) is None
        np.testing.assert_allclose(outputs["policy"], answers[1]["policy"], atol=1e-6)


def test_a_users_graph_keeps_in_float32_what_int8_does_not_cover():
    keras = load_keras()
    keras.utils.set_random_seed(0)
    layers, x = keras.layers, (image := keras.Input((8, 8, 3)))
    x = layers.Conv2D(8, 3, strides=2, activation="gelu", use_bias=False)(x)
    x = layers.Add()([x, layers.Conv2D(8, 3, padding="same", activation="relu")(x)])
    x = layers.Flatten()(layers.Dense(16)(layers.MaxPool2D(2, 1)(x)))
    graph = keras.Model(image, layers.Dense(5, activation="softmax")(x))
    signature = Signature(
        {"x": TensorSpec("float32", (8, 8, 3))}, {"y": TensorSpec("float32", (5,))}
    )
    model = LiteRTModel(_convert_graph(graph, signature), signature, max_batch=8)
    batch = sample_batch(model.inputs, 48)
    answers, exact = in_int8(model, batch), model.predict(batch)
    assert list(answers) == [1]
    assert 0 < abs(answers[1]["y"] - exact["y"]).max() < 0.01


def test_int8_is_given_up_for_rows_that_it_gets_wrong_and_calibrated_again(share, monkeypatch):
    exact = model_of(DENSE)
    model, batch = Approximator("m").of(exact), sample_batch(exact.inputs, 96)
    bright = {"board": batch["board"] * 5}

    def fault():
        moves = [None] * 96
        return unfaithfulness(DENSE.signature, exact.predict(bright), model.predict(bright), moves)

    model.check(rows_of(batch))
    assert model.runtime == "litert+int8"
    assert fault()
    model.check(rows_of(bright))
    assert (model.runtime, fault()) == ("litert+int8", None)
    monkeypatch.setattr(faithfulness, "MOST_DIVERGENCE", 0.0)
    model.check(rows_of(bright))
    assert model.runtime == "litert"
    assert np.array_equal(model.predict(bright)["policy"], exact.predict(bright)["policy"])


def test_where_int8_is_no_faster_no_version_tries_again(share, caplog):
    caplog.set_level(logging.INFO)
    share[0], approximator = 0.95, Approximator("m")
    first, second = (approximator.of(model_of(DENSE, seed)) for seed in (1, 2))
    first.check(rows_of(batch := sample_batch(first.inputs, 48)))
    second.predict(batch)
    assert first.runtime == "litert"
    assert not second._calibration.rows
    assert "run in float32; int8 is too slow here: it takes 0.95 of the time" in caplog.text


def test_only_the_moves_that_were_asked_for_count():
    signature, exact = DENSE.signature, {"policy": np.zeros((2, 3, 3), np.float32)}
    rough = {"policy": exact["policy"] + np.eye(3, dtype=np.float32)}
    assert "'policy' diverges by 0.1" in unfaithfulness(signature, exact, rough, [None, None])
    assert not unfaithfulness(signature, exact, rough, [np.array([1, 2]), np.array([0, 4])])
    assert unfaithfulness(signature, {"value": np.eye(2)}, {"value": np.eye(2) * np.nan}, [])


@pytest.mark.parametrize("scales", [(0.01, 0.01), (1000, 1)])
def test_an_output_that_is_no_policy_is_judged_entry_by_entry(scales):
    signature = Signature(DENSE.signature.inputs, {"y": TensorSpec("float32", (2,))})
    exact = np.random.default_rng(0).normal(size=(32, 2)) * scales + (9 * scales[0], 0)
    moves = [None] * 32
    assert "'y' is off" in unfaithfulness(signature, {"y": exact}, {"y": exact * (1, -1)}, moves)
    assert not unfaithfulness(signature, {"y": exact}, {"y": exact * 1.001}, moves)


def test_rows_that_overflow_put_int8_off_only_while_they_last(share):
    model = Approximator("m").of(model_of(replace(DENSE, dtype="float32")))
    batch = sample_batch(model.inputs, 48)
    model.check(rows_of({"board": np.full_like(batch["board"], np.inf)}))
    assert (model.runtime, model._calibration.hopeless) == ("litert", False)
    model.check(rows_of(batch))
    assert model.runtime == "litert+int8"


def test_a_version_starts_no_check_while_another_s_runs(share):
    model = Approximator("m").of(model_of(DENSE))
    calibration, batch = model._calibration, sample_batch(model.inputs, 384)
    calibration.rows.extend(rows_of(batch))
    before = set(threading.enumerate())
    with calibration.turn:
        model.predict(batch)
        assert set(threading.enumerate()) <= before
    model.predict(batch)
    wait_until(lambda: model.runtime == "litert+int8")


def test_rows_that_are_not_finite_still_go_round_litert():
    exact = model_of(replace(DENSE, dtype="float32"))
    model = Approximator("m").of(WhileFinite(exact, lambda: pytest.fail("it went round")))
    assert model.predict(sample_batch(exact.inputs, 2))["value"].shape == (2, 1)
    with pytest.raises(pytest.fail.Exception, match="it went round"):
        model.predict({"board": np.full((1, 2, 3, 3), np.nan, np.float32)})


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_only_those_who_ask_get_int8(share, monkeypatch, transport, fleet, mixed_precision):
    monkeypatch.setattr(approximate, "_MOST_ROWS", 96)
    source = FactorySource("m", lambda _: model_of(DENSE))
    source.options = replace(source.options, mixed_precision=mixed_precision)
    boards = sample_batch(DENSE.signature.inputs, 96)["board"]
    exact, worker = (
        model_of(DENSE).predict({"board": boards})["policy"],
        ThreadWorker(transport, [source]),
    )
    try:
        for board in boards:
            fleet.predict("m", board, approximate=True)
        wait_until(lambda: worker.worker.servers[0].stats().runtime == "litert+int8")
        futures = [fleet.submit("m", b, approximate=at % 4 < 2) for at, b in enumerate(boards)]
        gaps = np.array(
            [abs(f.result()["policy"] - e).max() for f, e in zip(futures, exact, strict=True)]
        )
    finally:
        worker.stop()
    assert gaps.max() < 0.2
    assert (gaps > 1e-4).tolist() == [mixed_precision or at % 4 < 2 for at in range(96)]

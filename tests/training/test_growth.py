"""A run whose network is made larger."""

from dataclasses import replace

import numpy as np
import pytest

from tests.training.rig import MODEL, push
from workers.games import load_game
from workers.models.formats.weights import pack, unpack
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_numpy import forward
from workers.training.growth import grown_weights


@pytest.mark.parametrize("changes", [{}, {"flat": True, "spatial": False, "slides": False}])
def test_a_grown_network_starts_as_the_old_ones_equal(changes):
    random = np.random.default_rng(0)
    old = replace(Residual.for_game(load_game("tablut")), blocks=1, filters=4, others=2, **changes)
    new = replace(old, blocks=3, filters=7)
    learnt = {n: a + random.random(a.shape, "f4") / 10 for n, a in unpack(old.seed(0)).items()}
    grown = unpack(grown_weights(pack(learnt), new.manifest(None), 1), new.shapes())
    boards = random.integers(2, size=(3, *old.board), dtype=np.uint8)
    for name, answer in forward(old, learnt, boards).items():
        np.testing.assert_allclose(forward(new, grown, boards)[name], answer, rtol=1e-4, atol=1e-5)


def test_the_larger_network_takes_over_only_when_it_has_caught_up(
    rig, fleet, registry, monkeypatch, caplog
):
    def round_of(running, **options):
        push(fleet, **options)
        return running.settle()

    monkeypatch.setattr("workers.training.growth.JUDGED_POSITIONS", 12)
    options = {"steps": 20, "learning_rate": 0.02}
    running = rig(MODEL, size=(1, 4), **options)
    running.settle()
    small = round_of(running, returns=-1)
    assert rig(MODEL, size=(1, 2), **options).settle() == small
    assert "not --blocks 1 --filters 2" in caplog.text

    running = rig(MODEL, size=(None, 6), **options)
    assert round_of(running, count=40, returns=1) == small
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert any("--filters 4, and grows to --blocks 1 --filters 6" in said for said in warnings)
    running.stop.set()
    assert running.settle() == small
    running = rig(MODEL, **options)  # the size is left out, and the growing goes on
    assert round_of(running, returns=-1) == small  # it has learnt the opposite
    assert "--filters 6: loss" in running.session.stats().growth
    large = round_of(running, returns=1)
    assert (large.number, large.manifest.architecture["filters"]) == (2, 6)
    assert (large.notes["steps"], running.session.stats().growth) == (80, "")
    assert registry.promote("previous").resolve() == small
    assert round_of(running).manifest == large.manifest

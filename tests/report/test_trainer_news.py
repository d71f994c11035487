"""What a trainer tells `status` and TensorBoard."""

import errno
import math
import os
import threading
from contextlib import closing

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from broker.registry.directory import Directory
from broker.registry.store import Registry
from tests.report.fleets import report, trainer, worker
from tests.training.rig import MODEL, Rig, push, save_tiny_network
from workers.process import durable
from workers.training.alphazero import AlphaZero
from workers.training.lifecycle import Lifecycle
from workers.training.notes import lost_losses, plain_notes


class Mistyped(AlphaZero):
    extras = {**AlphaZero.extras, "scoer": ()}

    def window(self, positions, fresh):
        return fresh

    def loss(self, batch, outputs):
        return {**super().loss(batch, outputs), "aux": outputs.value - batch.extras["scoer"]}


def test_a_mistyped_extra_is_named_until_it_comes_and_then_curves_are_drawn(
    transport, fleet, tmp_path
):
    network, registry = str(save_tiny_network(tmp_path / "tiny.keras")), Registry(transport, MODEL)
    with closing(Rig(registry, tmp_path, network, threading.Event(), Mistyped(), steps=2)) as rig:
        rig.settle()
        push(fleet, extras={"score": [1.0] * 3})
        rig.settle()
        stats = rig.session.stats()
        [problem] = report(worker(), trainer(trouble=stats.trouble)).problems
        assert problem.endswith(
            "the loss term 'aux' is nan, since the episodes lack the extra 'scoer' "
            "(they have 'score')"
        )

        rating = {"player": "0", "version": 0, "elo": 70, "low": 0, "high": 99, "games": 6}
        Directory(transport).post(MODEL, "ratings", {"ratings": [rating | {"by_side": {}}]})
        push(fleet, 8, extras={"scoer": [1.0] * 3})
        rig.settle()
        stats = rig.session.stats()
    assert (stats.trouble, "aux" in stats.losses, stats.began) == (None, True, 0)
    curves = EventAccumulator(str(rig.folder.tensorboard)).Reload()
    tags = ("arena/elo", "training/learning_rate", "replay/game_length")
    assert [curves.Scalars(tag)[-1].value for tag in tags] == pytest.approx([70, 3e-3, 3])


@pytest.mark.parametrize(
    ("notes", "lost"),
    [
        ({"loss": math.nan, "accuracy": math.nan, "lost": None}, ["loss"]),
        ({"losses": {"value": math.inf, "policy": 1}}, ["value"]),
        ({"loss": 1, "accuracy": math.nan}, []),
    ],
)
def test_the_losses_of_a_user_s_loop_that_are_not_numbers(notes, lost):
    assert lost_losses(notes, plain_notes(notes)) == lost


def test_a_full_disk_is_in_the_heartbeat(transport, tmp_path, monkeypatch):
    monkeypatch.setattr(durable, "_trouble", ("", -math.inf))
    lifecycle = Lifecycle(Registry(transport, MODEL), None, threading.Event())
    assert lifecycle.stats().trouble is None
    with pytest.raises(durable.DiskTrouble), durable.using_disk(tmp_path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert "No space left" in lifecycle.stats().trouble

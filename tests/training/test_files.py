"""The checkpoint and the TensorBoard files."""

import os

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from broker.wire.errors import Unavailable
from workers.training import checkpoint
from workers.training.checkpoint import Checkpoint, Progress
from workers.training.scalars import ScalarLog

OPTIMIZER = [np.array(7), np.arange(6, dtype=np.float32).reshape(2, 3).T]
SAVED = Checkpoint(
    b"weights", "d", (0, "p"), "alphazero", OPTIMIZER, Progress(1, 2, 3, {"value": 0.5})
)


def test_a_checkpoint_comes_back_whole(tmp_path):
    assert Checkpoint.read(tmp_path / "file") is None
    SAVED.write(tmp_path / "file")
    np.testing.assert_equal(vars(Checkpoint.read(tmp_path / "file")), vars(SAVED))


def test_a_failed_write_leaves_the_old_checkpoint_and_no_draft(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("no space left")

    SAVED.write(tmp_path / "file")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        Checkpoint(b"new", "d", (0, "p"), "alphazero", [], Progress()).write(tmp_path / "file")
    assert Checkpoint.read(tmp_path / "file").weights == b"weights"
    assert os.listdir(tmp_path) == ["file"]


def test_a_newer_or_damaged_checkpoint_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(checkpoint, "CHECKPOINT_FORMAT", 2)
        SAVED.write(tmp_path / "file")
    with pytest.raises(Unavailable, match="has format 2"):
        Checkpoint.read(tmp_path / "file")
    (tmp_path / "file").write_bytes((tmp_path / "file").read_bytes()[:-3])
    with pytest.raises(Unavailable, match="is damaged"):
        Checkpoint.read(tmp_path / "file")


def test_tensorboard_reads_the_newest_scalars_from_bounded_files(tmp_path):
    for run in range(6):
        scalars = ScalarLog(tmp_path, max_bytes=30_000)
        for step in range(run * 100, (run + 1) * 100):
            scalars.write(step, {"loss/value": step / 4})
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 30_000
    points = EventAccumulator(str(tmp_path)).Reload().Scalars("loss/value")
    assert 100 < len(points) < 600
    assert [(p.step, p.value) for p in points] == [
        (s, s / 4) for s in range(600 - len(points), 600)
    ]

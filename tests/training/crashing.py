"""AlphaZero, in a process that kills itself at the point that CRASH_AT names."""

import os
import signal

from broker.queues.episodes import EpisodeQueue
from broker.registry.store import Registry
from workers.training.alphazero import AlphaZero
from workers.training.checkpoint import Checkpoint
from workers.training.learner import Learner
from workers.training.replay import ReplayStore


def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def die_after(owner, name):
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: die(original(*arguments, **options)))


def die_before_acking():
    ack = EpisodeQueue.ack
    EpisodeQueue.ack = lambda queue, entries: die() if entries else ack(queue, entries)


def die_halfway_through_a_checkpoint():
    write = Checkpoint.write

    def tear(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        die()

    def write_half(checkpoint, path):
        if checkpoint.optimizer:
            os.fsync = tear
        write(checkpoint, path)

    Checkpoint.write = write_half


POINTS = {
    "storing": lambda: die_after(ReplayStore, "_evict"),
    "stored": die_before_acking,
    "training": lambda: die_after(Learner, "step"),
    "checkpointing": die_halfway_through_a_checkpoint,
    "uploading": lambda: die_after(Registry, "_upload"),
    "published": lambda: die_after(Registry, "publish"),
}


class Crashing(AlphaZero):
    name = "alphazero"

    def __init__(self):
        POINTS[os.environ["CRASH_AT"]]()

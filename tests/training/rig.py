"""A trainer inside the test's process, and episodes to feed it."""

import sqlite3
from contextlib import closing

import numpy as np

from broker import Episode
from workers.games import load_game
from workers.models.runtimes.backend import load_keras
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec
from workers.runs.folder import ModelFolder
from workers.training.algorithm import load_algorithm
from workers.training.checkpoint import Checkpoint
from workers.training.keras_lineage import KerasLineage
from workers.training.keras_loop import KerasLoop
from workers.training.settings import TrainerSettings

MODEL = "tictactoe"
RUNTIME = RuntimeOptions("tensorflow", "cpu", 1)
QUICK = {"episodes_per_round": 4, "batch_size": 16, "publish_seconds": 0}


class Rig:
    def __init__(
        self,
        registry,
        data_dir,
        source,
        stop,
        algorithm="alphazero",
        size=(),
        game=None,
        settings=None,
        **options,
    ):
        self.registry, self.stop, self.folder = registry, stop, ModelFolder(data_dir, MODEL)
        self.folder.path.mkdir(parents=True, exist_ok=True)
        self.source = open_source(ModelSpec(MODEL, source, game, None, *size), RUNTIME)
        if isinstance(algorithm, str):
            algorithm = load_algorithm(algorithm, RUNTIME)
        chosen = settings or TrainerSettings(**QUICK | options)
        lineage = KerasLineage(self.source, registry, self.folder, chosen)
        self.loop = KerasLoop(lineage, algorithm, chosen, stop)
        self.session = self.loop.session

    def collect(self):
        while self.session.collector.step(wait=0):
            pass

    def settle(self):
        """Do all that is due, and give the latest version."""
        self.collect()
        while self.loop.step():
            self.collect()
        return self.registry.catalog().latest

    @property
    def checkpoint(self):
        return Checkpoint.read(self.folder.checkpoint)

    def network(self):
        latest = self.registry.catalog().latest
        return self.source.keras_model(latest, self.registry.weights(latest))

    def close(self):
        self.session.close()
        self.source.close()


def save_tiny_network(path, hidden=0):
    keras = load_keras()
    keras.utils.set_random_seed(0)
    board = keras.Input((2, 3, 3), dtype="uint8", name="board")
    x = keras.layers.Flatten()(keras.layers.Rescaling(1.0)(board))
    if hidden:
        x = keras.layers.Dense(hidden, "relu")(x)
    outputs = {"policy": keras.layers.Dense(9)(x), "value": keras.layers.Dense(1, "tanh")(x)}
    keras.Model(board, outputs).save(path)
    return path


def play(choose, random):
    """An episode of tic-tac-toe, in which `choose(state, random)` gives each move."""
    game = load_game("tictactoe")
    states, actions = [game.initial()], []
    while game.outcome(states[-1]) is None:
        actions.append(choose(states[-1], random))
        states.append(game.play(states[-1], actions[-1]))
    outcome = game.outcome(states.pop())
    return Episode(
        np.stack([game.planes(state) for state in states]),
        actions,
        [outcome * (1 - 2 * game.to_move(state)) for state in states],
        legal=[list(game.legal(state)) for state in states],
    )


def scripted(returns=1.0, extras=None):
    """Three steps from fixed boards."""
    boards = np.tril(np.ones((3, 18), np.uint8)).reshape(3, 2, 3, 3)
    return Episode(boards, [4, 5, 8], [returns] * 3, legal=[[4, 5, 8]] * 3, extras=extras)


def push(fleet, count=4, **options):
    for _ in range(count):
        fleet.push_episode(MODEL, scripted(**options))


def stored_ids(data_dir):
    with closing(sqlite3.connect(ModelFolder(data_dir, MODEL).replay)) as db:
        return [id for (id,) in db.execute("SELECT id FROM ids ORDER BY number")]

"""What every runtime is given: a network of Tablut's shapes, positions, and moves to learn."""

import os

import numpy as np

from broker import Episode, Sparse
from workers.models.resnet.residual import Residual

MODEL = "check"
# From the environment, which is how it reaches a worker's `Model` class.
BLOCKS, FILTERS = map(int, os.environ.get("GPU_CHECK_SIZE", "3 32").split())
NETWORK = Residual((4, 9, 9), (9, 9, 32), (), spatial=True, blocks=BLOCKS, filters=FILTERS)
ACTIONS, POSITIONS, LEGAL_MOVES, STEPS = 9 * 9 * 32, 32, 64, 40

_random = np.random.default_rng(0)
BOARDS = (_random.random((POSITIONS, *NETWORK.board)) < 0.3).astype(np.uint8)
LEGAL = np.array([_random.choice(ACTIONS, LEGAL_MOVES, replace=False) for _ in BOARDS], np.int32)
"""The first of each position's is the one to learn."""
EPISODE = Episode(BOARDS, LEGAL[:, 0], _random.choice([-1.0, 1.0], POSITIONS), legal=list(LEGAL))


def positions(rows: int) -> np.ndarray:
    """Few distinct ones, so that the CPU can answer for a GPU's batches."""
    return np.arange(rows) * 5 % POSITIONS


def request(rows: int) -> tuple[np.ndarray, dict[str, Sparse]]:
    """Boards and their `select`, as an actor sends them."""
    offsets = np.arange(rows + 1, dtype=np.int32) * LEGAL_MOVES
    return BOARDS[positions(rows)], {"policy": Sparse(offsets, LEGAL[positions(rows)].ravel())}


def legal_logits(policy: np.ndarray) -> np.ndarray:
    """Of the policies of all `BOARDS`."""
    return np.take_along_axis(policy.reshape(POSITIONS, -1), LEGAL, axis=1)


def policy_loss(policy: np.ndarray) -> float:
    logits = legal_logits(policy).astype(float)
    return float(np.mean(np.logaddexp.reduce(logits, axis=1) - logits[:, 0]))

"""OpenSpiel's players, as opponents in a `Match`."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyspiel

from workers.games import Game

PEER = Path(__file__).with_name("alphazero_peer.py")


class MctsBot:
    """The C++ MCTSBot as OpenSpiel's examples set it: one random rollout, UCT at 2, and solving."""

    def __init__(self, rules: Any, simulations: int, seed: int) -> None:
        self.name = "OpenSpiel's MCTS"
        self._rollouts = pyspiel.RandomRolloutEvaluator(1, seed)
        self._bot = pyspiel.MCTSBot(
            rules, self._rollouts, 2.0, simulations, 1000, True, seed, False
        )

    def moves(
        self,
        game: Game[Any],
        states: Sequence[Any],
        rng: np.random.Generator,
        moves_left: Sequence[int] | None = None,
    ) -> list[int]:
        return [self._bot.step(state) for state in states]


@dataclass
class AlphaZeroBot:
    name: str
    process: "subprocess.Popen[str]"

    def moves(
        self,
        game: Game[Any],
        states: Sequence[Any],
        rng: np.random.Generator,
        moves_left: Sequence[int] | None = None,
    ) -> list[int]:
        print(
            json.dumps([state.history() for state in states]), file=self.process.stdin, flush=True
        )
        actions: list[int] = _hear(self.process)
        return actions


@contextmanager
def alphazero_bot(python: Path, folder: Path, simulations: int) -> Iterator[AlphaZeroBot]:
    """The last checkpoint in `folder`. It plays in a process of its own environment."""
    command = [str(python), str(PEER), "play", str(folder), str(simulations)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        name = "OpenSpiel's AlphaZero ({games} games, {rounds} rounds)".format(**_hear(process))
        yield AlphaZeroBot(name, process)


def _hear(process: "subprocess.Popen[str]") -> Any:
    if not (line := process.stdout and process.stdout.readline()):
        raise SystemExit(f"error: OpenSpiel's AlphaZero ended with status {process.wait()}")
    return json.loads(line)

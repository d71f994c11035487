"""What picks moves for many boards at once: the fixed anchors, and a network with search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Protocol

import numpy as np

from broker import BadRequest
from workers.games import Game
from workers.players.alphabeta import MAX_DEPTH, best_move
from workers.players.evaluators import Evaluator
from workers.players.player import Player
from workers.search.evaluation import Evaluate
from workers.search.search import SearchSettings, search


class Strategy(Protocol):
    @property
    def name(self) -> str: ...

    def moves(
        self,
        game: Game[Any],
        states: Sequence[Any],
        rng: np.random.Generator,
        moves_left: Sequence[int] | None = None,
    ) -> list[int]:
        """A legal action for each of these unfinished states.

        moves_left: for each, how many more moves the cap allows. None if there is no cap.
        """


class RandomPlayer:
    name = "random"

    def moves(
        self,
        game: Game[Any],
        states: Sequence[Any],
        rng: np.random.Generator,
        moves_left: Sequence[int] | None = None,
    ) -> list[int]:
        choices = [game.legal(state) for state in states]
        return [moves[int(rng.integers(len(moves)))] for moves in choices]


@dataclass(frozen=True)
class AlphaBetaPlayer:
    depth: int

    @property
    def name(self) -> str:
        return f"alphabeta:{self.depth}"

    def moves(
        self,
        game: Game[Any],
        states: Sequence[Any],
        rng: np.random.Generator,
        moves_left: Sequence[int] | None = None,
    ) -> list[int]:
        return [
            best_move(game, state, self.depth, rng, moves_left=left).action
            for state, left in zip(states, moves_left or repeat(math.inf), strict=False)
        ]


@dataclass
class NetworkPlayer:
    """A `Player` at so many simulations; with none, it plays the policy's favourite."""

    name: str
    evaluate: Evaluate
    simulations: int
    in_flight: int = 1
    _player: Player | None = field(default=None, init=False)

    def player(self, game: Game[Any]) -> Player:
        if self._player is None or self._player.game is not game:
            self._player = Player.of(
                game, Evaluator(self.name, self.evaluate, None, self.in_flight)
            )
        return self._player

    def moves(
        self,
        game: Game[Any],
        states: Sequence[Any],
        rng: np.random.Generator,
        moves_left: Sequence[int] | None = None,
    ) -> list[int]:
        player, simulations = self.player(game), self.simulations
        return player.moves(states, simulations=simulations, moves_left=moves_left, rng=rng)


@dataclass(frozen=True)
class PolicySampler:
    """Plays each legal move as often as the policy says."""

    name: str
    evaluate: Evaluate

    def moves(
        self,
        game: Game[Any],
        states: Sequence[Any],
        rng: np.random.Generator,
        moves_left: Sequence[int] | None = None,
    ) -> list[int]:
        choices = search(game, states, self.evaluate, SearchSettings(0), rng, moves_left)
        return [choice.action for choice in choices]


def find_anchor(name: str) -> Strategy | None:
    """The anchor called `random` or `alphabeta:DEPTH`; None for any other kind of name."""
    if name == "random":
        return RandomPlayer()
    kind, _, depth = name.partition(":")
    if kind != "alphabeta":
        return None
    if depth not in map(str, range(1, MAX_DEPTH + 1)):
        raise BadRequest(f"alphabeta takes a depth from 1 to {MAX_DEPTH}, as in alphabeta:3")
    return AlphaBetaPlayer(int(depth))

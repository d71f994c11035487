"""A match between two players. Many games go on at once, so that evaluations come in batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from broker import BadRequest
from workers.arena.openings import openings, usual_length
from workers.arena.score import Score
from workers.games import Game
from workers.players.players import Strategy

_AT_ONCE = 64


@dataclass
class _Board:
    """side: the one that the match's first player has. moves: how many have been played."""

    state: Any
    side: int
    moves: int


class Match:
    """Each opening is played twice, with the colours swapped. `score` is that of `player`.

    A game that reaches `max_moves`, by default the game's own cap, is a draw.
    """

    def __init__(
        self,
        game: Game[Any],
        player: Strategy,
        opponent: Strategy,
        games: int,
        seed: int | None = 0,
        opening: int | None = None,
        max_moves: int | None = None,
    ) -> None:
        self.score = Score()
        self.games = games
        """How many are to be played; raise it to play on."""
        self._game, self._players = game, (player, opponent)
        self._max_moves = game.max_moves if max_moves is None else max_moves
        opening = usual_length(game) if opening is None else opening
        if opening >= self._max_moves:
            raise BadRequest(
                f"an opening of {opening} moves leaves nothing to play of {self._max_moves}"
            )
        # Apart, so that one seed gives the same openings whoever plays them.
        for_openings, self._rng = np.random.default_rng(seed).spawn(2)
        self._waiting: Iterator[_Board] = (
            _Board(state, side, opening)
            for state in openings(game, opening, for_openings)
            for side in (0, 1)
        )
        self._boards: list[_Board] = []

    def advance(self) -> bool:
        """Let each player move wherever it is on turn. False once all games are over."""
        unfinished = self.games - self.score.total.games
        self._boards += islice(self._waiting, min(_AT_ONCE, unfinished) - len(self._boards))
        game = self._game
        for number, player in enumerate(self._players):
            due = [
                board for board in self._boards if game.to_move(board.state) ^ board.side == number
            ]
            moves_left = [self._max_moves - board.moves for board in due]
            actions = player.moves(game, [board.state for board in due], self._rng, moves_left)
            for board, action in zip(due, actions, strict=True):
                board.state, board.moves = game.play(board.state, action), board.moves + 1
            self._score_finished()
        return self.score.total.games < self.games

    def play(self) -> Score:
        while self.advance():
            pass
        return self.score

    def report(self) -> dict[str, Any]:
        total = self.score.total
        return {
            "game": self._game.name,
            "players": [player.name for player in self._players],
            "games": total.games,
            **total._asdict(),
            "score": total.share,
            "by_side": self.score.by_side(self._game.sides),
        }

    def summary(self) -> str:
        """The report as a table."""
        labels = [*(f"as {side}" for side in self._game.sides), "in all"]
        tallies, width = (
            (self.score.first, self.score.second, self.score.total),
            max(map(len, labels)),
        )
        lines = [
            f"{' against '.join(player.name for player in self._players)}, at {self._game.name}",
            f"{'':{width}}   wins  draws losses   score",
        ]
        for label, results in zip(labels, tallies, strict=True):
            if results.games:
                counts = "".join(f"{count:7}" for count in results)
                lines.append(f"{label:{width}}{counts}{results.share:8.1%}")
        return "\n".join(lines)

    def _score_finished(self) -> None:
        going_on = []
        for board in self._boards:
            outcome = self._game.outcome(board.state)
            if outcome is None and board.moves < self._max_moves:
                going_on.append(board)
            else:
                self.score += Score.of_game(board.side, outcome or 0)
        self._boards = going_on

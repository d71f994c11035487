"""A match between two players. Many games go on at once, so that evaluations come in batches."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np

from broker import BadRequest
from workers.arena.openings import Opening, openings, usual_length
from workers.arena.score import Results, Score, interval
from workers.arena.seatings import Seating, seating_names, seatings
from workers.games import Game
from workers.games.outcomes import payoffs, roll
from workers.games.records import Record
from workers.players.players import Strategy

_AT_ONCE = 64


@dataclass
class _Board:
    """seats: who has each side. moves_left: before the cap. outcomes: each side's, once over.

    dice: for the rolls after each side's moves, so that a side has the same luck on all the
        boards of one opening, however long the others' turns are.
    """

    seats: tuple[int, ...]
    state: Any
    actions: list[int]
    moves_left: int
    dice: list[np.random.Generator]
    outcomes: tuple[float, ...] | None = None

    def play(self, game: Game[Any], action: int) -> None:
        dice = self.dice[game.to_move(self.state)]
        self.state, rolled = roll(game, game.play(self.state, action), dice)
        self.actions += [action, *rolled]
        self.moves_left -= 1
        at_cap = None if self.moves_left else (0.0,) * len(self.seats)
        self.outcomes = payoffs(game, self.state) or at_cap


@dataclass
class _Fixture:
    """One game of the match. opening: its number."""

    opening: int
    seating: Seating
    boards: list[_Board]


class Match:
    """Each opening is played twice, with the same dice and the players' places swapped.

    `score` is that of `player`. A game that reaches `max_moves`, by default the game's own cap,
    is a draw. `save` is handed each board as it ends. `draw` gives the openings.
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
        save: Callable[[Record], object] | None = None,
        draw: Callable[[Game[Any], int, np.random.Generator], Iterator[Opening]] = openings,
    ) -> None:
        self._names = seating_names(game.sides)
        self.score = Score((Results(),) * len(self._names))
        self.games = games
        """How many are to be played; raise it to play on."""
        self._game, self._players, self._save = game, (player, opponent), save
        max_moves = game.max_moves if max_moves is None else max_moves
        opening = usual_length(game) if opening is None else opening
        if opening >= max_moves:
            raise BadRequest(f"an opening of {opening} moves leaves nothing to play of {max_moves}")
        # Apart, so that one seed gives the same openings and dice whoever plays them.
        for_openings, self._rng, for_dice = np.random.default_rng(seed).spawn(3)
        starts = draw(game, opening, for_openings)
        self._waiting = self._fixtures(starts, max_moves - opening, for_dice)
        self._playing: list[_Fixture] = []
        self._by_opening: defaultdict[int, Results] = defaultdict(Results)

    def advance(self) -> bool:
        """Let each player move wherever it is on turn. False once all games are over."""
        unfinished = self.games - self.score.total.games
        self._playing += islice(self._waiting, min(_AT_ONCE, unfinished) - len(self._playing))
        game = self._game
        for who, player in enumerate(self._players):
            due = [
                board
                for fixture in self._playing
                for board in fixture.boards
                if not board.outcomes and board.seats[game.to_move(board.state)] == who
            ]
            states, moves_left = [b.state for b in due], [b.moves_left for b in due]
            actions = player.moves(game, states, self._rng, moves_left)
            for board, action in zip(due, actions, strict=True):
                board.play(game, action)
            self._score_finished()
        return self.score.total.games < self.games

    def play(self) -> Score:
        while self.advance():
            pass
        return self.score

    def decided_openings(self) -> tuple[int, int]:
        """In how many `player` did better than its opponent, and in how many worse."""
        pairs, graded = self._by_opening.values(), self._game.graded
        leads = [round(pair.leads, 9) if graded else pair.wins - pair.losses for pair in pairs]
        return sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)

    def report(self) -> dict[str, Any]:
        total, (low, high) = self.score.total, interval(list(self._by_opening.values()))
        return {
            "game": self._game.name,
            "players": [player.name for player in self._players],
            "games": total.games,
            **total.counts(),
            "score": total.share,
            "low": low,
            "high": high,
            **({"lead": total.lead} if self._game.graded else {}),
            "by_side": self.score.by_side(self._names),
        }

    def summary(self) -> str:
        """The report as a table."""
        named = zip(self._names, self.score.by_seating, strict=True)
        rows = {f"as {name}": own for name, own in named if own.games and len(self._names) > 1}
        rows["in all"], report, graded = self.score.total, self.report(), self._game.graded
        width = max(map(len, rows))
        lines = [
            f"{' against '.join(report['players'])}, at {self._game.name}",
            f"{'':{width}}   wins  draws losses   score{'    lead' if graded else ''}",
        ]
        for label, own in rows.items():
            counts = "".join(f"{count:7}" for count in own.counts().values())
            lead = f"{own.lead:+8.3f}" if graded else ""
            lines.append(f"{label:{width}}{counts}{own.share:8.1%}{lead}")
        lines.append(f"The score's 95% interval is {report['low']:.1%} to {report['high']:.1%}.")
        return "\n".join(lines)

    def _fixtures(
        self, starts: Iterator[Opening], moves_left: int, rng: np.random.Generator
    ) -> Iterator[_Fixture]:
        def board(seats: tuple[int, ...], start: Opening, seed: int) -> _Board:
            dice = np.random.default_rng(seed).spawn(len(seats))
            return _Board(seats, start.state, list(start.actions), moves_left, dice)

        groups = cycle(seatings(self._game.sides))
        for number, start in enumerate(starts):
            seed = int(rng.integers(2**63))
            for seating in next(groups):
                yield _Fixture(number, seating, [board(s, start, seed) for s in seating.boards])

    def _score_finished(self) -> None:
        going_on = []
        for fixture in self._playing:
            outcomes = [board.outcomes for board in fixture.boards if board.outcomes]
            if len(outcomes) < len(fixture.boards):
                going_on.append(fixture)
                continue
            results = Results.of_game(fixture.seating.lead(outcomes), self._game.graded)
            self.score = self.score.with_game(self._names.index(fixture.seating.name), results)
            self._by_opening[fixture.opening] = self._by_opening[fixture.opening].plus(results)
            if self._save:
                for board in fixture.boards:
                    names = [self._players[who].name for who in board.seats]
                    self._save(Record.of(self._game, names, board.actions))
        self._playing = going_on

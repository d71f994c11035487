"""Now and then a finished game goes to the dashboard, with what the search made of each move.

The actor draws it, since an episode lacks the moves that are not trained on, and the gateway may
lack the rules.
"""

import logging
import time
from functools import cached_property
from typing import Any

import numpy as np

from broker import FleetError
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.recent_games import GameSummary, RecentGames
from workers.games import Game
from workers.games.commentary import Commentary
from workers.games.diagram import Diagram
from workers.selfplay.trajectory import Trajectory, Turn

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 2.0  # between two games of the whole fleet
_CPU_SHARE = 0.005  # the most that drawing may take of an actor's time
_TIMEOUT = 2.0
_FAVOURITES = 4
_MOST_POSITIONS = 512


class Showcase:
    def __init__(self, transport: Transport, model: str, game: Game[Any]) -> None:
        self._model, self._game = model, game
        self._recent = RecentGames(transport, model)
        self._directory = Directory(transport, _TIMEOUT)
        self._due, self._has_warned = 0.0, False

    def offer(self, finished: Trajectory) -> None:
        """Show it, if it is time for another. Self-play goes on whatever becomes of that."""
        if time.monotonic() < self._due:
            return
        began, actors = time.thread_time(), 1
        try:
            actors = sum(each.role == "selfplay" for each in self._directory.members(self._model))
            self._post(finished)
        except Exception as error:  # a game's text may fail in any way
            if not self._has_warned:
                self._has_warned = True
                cause = error if isinstance(error, FleetError) else repr(error)
                log.warning("the dashboard did not get a game to show: %s", cause)
        spent = time.thread_time() - began
        self._due = time.monotonic() + max(_PAUSE_SECONDS * max(actors, 1), spent / _CPU_SHARE)

    @cached_property
    def _diagram(self) -> Diagram:
        return Diagram(self._game)

    def _post(self, finished: Trajectory) -> None:
        """Of a very long game, only the last positions."""
        commentary = Commentary(self._diagram, map(int, finished.moves))
        end, outcomes = len(commentary.moves), list(commentary.outcomes or ())
        plies = [ply for ply in range(end) if commentary.mover(ply) is not None]
        turns = {turn.ply: turn for turn in finished.turns}
        positions = [
            commentary.position(ply) | self._opinion(commentary, turns.get(ply))
            for ply in plies[-_MOST_POSITIONS:]
        ]
        positions.append(commentary.position(end) | {"values": outcomes, "legal": []})
        versions = (int(turn.version) for turn in finished.turns if turn.version is not None)
        sides, newest = list(self._game.sides), max(versions, default=None)
        summary, game = GameSummary(sides, outcomes, len(plies), newest), commentary.describe()
        while positions and not self._recent.add(summary, game | {"positions": positions}):
            positions = positions[(len(positions) + 1) // 2 :]

    def _opinion(self, commentary: Commentary, turn: Turn | None) -> dict[str, Any]:
        """The search's favourites, and the move that was played. A random opening has none."""
        if turn is None:
            return {"values": None, "legal": []}
        sides, order = len(self._game.sides), np.argsort(-turn.policy, kind="stable")
        played = turn.legal[order] == commentary.moves[turn.ply]
        shown = order[played | (np.arange(len(order)) < _FAVOURITES)]
        in_turn = [turn.value, *(turn.others.tolist() or [-turn.value])]
        return {
            "version": turn.version,
            "simulations": turn.simulations,
            "values": [round(in_turn[(side - turn.mover) % sides], 3) for side in range(sides)],
            "legal": [
                commentary.option(turn.ply, int(turn.legal[place]))
                | {"share": round(float(turn.policy[place]), 4)}
                for place in shown
            ],
        }

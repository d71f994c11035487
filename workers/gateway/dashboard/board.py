"""The dashboard's board. It keeps no game: each request brings the moves so far."""

import asyncio
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from broker import BadRequest, Client, ModelInfo, Overloaded
from broker.client.session import in_thread
from broker.wire.errors import TooLarge, brief
from broker.wire.messages import check_version
from workers.games import Game, load_game, needs_no_code
from workers.gateway.answers import answer
from workers.gateway.bodies import as_list, media_type, parse_json, read_body
from workers.gateway.context import Context
from workers.gateway.dashboard.games import Games
from workers.values import as_object

if TYPE_CHECKING:
    from workers.gateway.dashboard.analysis import Analyst

_MAX_MOVES = 1_000
_MAX_SIMULATIONS = 800
_MAX_BODY = 16 << 10
_AT_ONCE, _IN_HAND = 2, 16
_ABANDONED = 499


def why_no_board(game: str | None, own_games: Iterable[Game[Any]]) -> str | None:
    """`game` is read from Redis, so it only chooses among rules that the gateway already has."""
    if game is None:
        return "this model plays no game"
    if needs_no_code(game) or any(own.name == game for own in own_games):
        return None
    return f"the gateway lacks the rules of {brief(game)}; start it with --game file.py:Class"


class Board:
    def __init__(self, context: Context) -> None:
        transport, settings = context.transport, context.settings
        self._models, self._own_games = context.models, settings.games
        self.fleet = Client(transport.url, transport.namespace, settings.timeout)
        self._games = Games(context)
        self._analysts: dict[str, Analyst] = {}
        self._loading = threading.Lock()
        self._turns, self._in_hand = asyncio.Semaphore(_AT_ONCE), 0

    def routes(self) -> list[Route]:
        board = Route("/dashboard/board/{model}", self.show, methods=["POST"])
        return [board, *self._games.routes()]

    async def show(self, request: Request) -> Response:
        if media_type(request) != "application/json":  # which no other site's form can send
            raise HTTPException(415, "Content-Type: expected application/json")
        try:
            asked = _read(await read_body(request, _MAX_BODY))
        except TooLarge:  # whose own advice is about another limit
            raise TooLarge(f"the board's requests have a limit of {_MAX_BODY:,} bytes") from None
        info = await self._models.serving(request.path_params["model"])
        if reason := why_no_board(info.game, self._own_games):
            raise BadRequest(reason)
        if self._in_hand >= _IN_HAND:
            raise Overloaded("too many visitors are playing at once; try again shortly")
        self._in_hand += 1
        try:
            async with self._turns:
                if await request.is_disconnected():  # its visitor has moved on
                    return Response(status_code=_ABANDONED)
                return answer(await in_thread(lambda: self._analyst(info).analyse(info, *asked)))
        finally:
            self._in_hand -= 1

    def _analyst(self, info: ModelInfo) -> "Analyst":
        """Made at the first visit, so that a gateway which only serves never loads numba."""
        from workers.gateway.dashboard.analysis import Analyst

        name = str(info.game)
        with self._loading:
            if name not in self._analysts:
                own = {game.name: game for game in self._own_games}
                game = load_game(name) if needs_no_code(name) else own[name]
                self._analysts[name] = Analyst(game, self.fleet)
            return self._analysts[name]


def _read(body: bytes) -> tuple[int | str | None, list[int], int | None]:
    document = as_object(parse_json(body, "the body"), "the body")
    moves, simulations = as_list(document.get("moves", []), "moves"), document.get("simulations")
    if len(moves) > _MAX_MOVES or any(type(move) is not int for move in moves):
        raise BadRequest(f"moves: expected at most {_MAX_MOVES:,} actions, as whole numbers")
    if simulations is not None and (
        type(simulations) is not int or not 0 <= simulations <= _MAX_SIMULATIONS
    ):
        raise BadRequest(f"simulations: expected 0 to {_MAX_SIMULATIONS}, got {brief(simulations)}")
    return check_version(document.get("version")), moves, simulations

"""Self-play's recent games, as the actors drew them. These need no rules and no worker."""

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from broker.client.session import in_thread
from broker.registry.recent_games import RecentGames
from workers.gateway.answers import answer
from workers.gateway.context import Context


class Games:
    def __init__(self, context: Context) -> None:
        self._transport, self._models = context.transport, context.models

    def routes(self) -> list[Route]:
        return [
            Route("/dashboard/games/{model}", self.index),
            Route("/dashboard/games/{model}/{id}", self.show),
        ]

    async def index(self, request: Request) -> Response:
        summaries = await in_thread((await self._recent(request)).summaries)
        games = [{"id": id, **msgspec.structs.asdict(each)} for id, each in summaries.items()]
        return answer({"games": games}, headers={"Cache-Control": "no-store"})

    async def show(self, request: Request) -> Response:
        packed = await in_thread((await self._recent(request)).packed, request.path_params["id"])
        if packed is None:
            raise HTTPException(404, "that game has given way to newer ones")
        return Response(packed, 200, {"Content-Encoding": "gzip"}, "application/json")

    async def _recent(self, request: Request) -> RecentGames:
        info = await self._models.registered(request.path_params["model"])
        return RecentGames(self._transport, info.name)

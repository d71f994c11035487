"""The producer library for asyncio."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, Self

from broker.client.calls import Priority, new_call
from broker.client.prediction import Prediction
from broker.client.producer import Producer, listed
from broker.client.route import WORTH_WAITING
from broker.registry.directory import ModelInfo
from broker.wire.episodes import Episode
from broker.wire.errors import FleetError


class AsyncClient(Producer):
    """`Client`'s methods as coroutines, for one event loop at a time."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def predict(
        self,
        model: str,
        inputs: Any,
        *,
        version: int | str | None = None,
        timeout: float | None = None,
        priority: Priority = "normal",
        select: Mapping[str, Any] | None = None,
        approximate: bool = False,
    ) -> Prediction:
        seconds = self._seconds(timeout)
        return await self._submit(model, inputs, version, seconds, priority, select, approximate)

    def submit(
        self,
        model: str,
        inputs: Any,
        *,
        version: int | str | None = None,
        timeout: float | None = None,
        priority: Priority = "normal",
        select: Mapping[str, Any] | None = None,
        approximate: bool = False,
    ) -> asyncio.Future[Prediction]:
        """Start a call now; await the future for its result."""
        seconds = self._seconds(timeout)
        return self._submit(model, inputs, version, seconds, priority, select, approximate)

    def submit_merged(
        self,
        model: str,
        inputs: Any,
        *,
        version: int | str | None = None,
        timeout: float | None = None,
        priority: Priority = "normal",
    ) -> asyncio.Future[Prediction]:
        """Rows that stand for separate calls. After a `Split`, send each as a call of its own."""
        seconds = self._seconds(timeout)
        return self._submit(model, inputs, version, seconds, priority, None, False, False, True)

    async def predict_all(
        self,
        models: Iterable[str] | None,
        inputs: Any,
        *,
        version: int | str | None = None,
        timeout: float | None = None,
        priority: Priority = "normal",
        approximate: bool = False,
    ) -> dict[str, Prediction | FleetError]:
        if models is None:
            models = await asyncio.to_thread(self.lookup.registered, self.timeout)
        names = listed(models)
        futures = [
            self._submit(
                model, inputs, version, self._seconds(timeout), priority, None, approximate, True
            )
            for model in names
        ]
        outcomes: list[Any] = await asyncio.gather(*futures, return_exceptions=True)
        return dict(zip(names, outcomes, strict=True))

    async def push_episode(
        self, model: str, episode: Episode, *, timeout: float | None = None, id: str | None = None
    ) -> str:
        push = self._push(model, episode, id, timeout)
        while True:
            try:
                return await asyncio.to_thread(push.attempt)
            except WORTH_WAITING as error:
                await asyncio.sleep(push.backoff.next_pause())
                if push.backoff.expired:
                    raise await asyncio.to_thread(push.give_up, error) from None

    async def models(self) -> dict[str, ModelInfo]:
        return await asyncio.to_thread(self._directory.models)

    async def info(self, model: str) -> ModelInfo:
        return await asyncio.to_thread(self._directory.info, model)

    async def close(self) -> None:
        transport, connections = self._transport, self._shared
        same_loop = self._loop is asyncio.get_running_loop()
        self._start_afresh()
        for connection in connections.values() if same_loop else ():
            await connection.close()
        transport.close()

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._loop: asyncio.AbstractEventLoop | None = None

    def _submit(self, *arguments: Any) -> asyncio.Future[Prediction]:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, self._shared = loop, {}
        future: asyncio.Future[Prediction] = loop.create_future()
        try:
            call = new_call(*arguments)
            connection = self._connection(call.model, loop)
            self.prepare(call)
            connection.add(call, future)
        except FleetError as error:
            future.set_exception(error)
        return future

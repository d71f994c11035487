"""A call's result, and its way to a caller that waits on a future."""

import asyncio
import concurrent.futures
from collections.abc import Iterator, Mapping
from typing import Any

from broker.wire.errors import FleetError


class Prediction(Mapping[str, Any]):
    """A model's outputs by name, with the number and digest of the version that computed them."""

    def __init__(self, outputs: dict[str, Any], version: int, digest: str) -> None:
        self._outputs = outputs
        self.version = version
        self.digest = digest

    def __getitem__(self, name: str) -> Any:
        return self._outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __repr__(self) -> str:
        return f"Prediction(version={self.version}, {self._outputs})"


Future = asyncio.Future[Prediction] | concurrent.futures.Future[Prediction]


def settle(future: Future, outcome: Prediction | FleetError) -> None:
    if isinstance(future, asyncio.Future):
        wanted = not future.done()
    else:
        wanted = future.set_running_or_notify_cancel()
    if wanted and type(outcome) is Prediction:
        future.set_result(outcome)
    elif wanted and isinstance(outcome, FleetError):
        future.set_exception(outcome)

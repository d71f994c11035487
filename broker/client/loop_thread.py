"""A thread with an event loop, on which a blocking client's concurrent calls travel."""

import asyncio
import selectors
import threading
import weakref
from collections import deque
from concurrent.futures import Future
from contextlib import suppress

from broker.client.calls import Call
from broker.client.prediction import Prediction, settle
from broker.client.shard_connection import CLOSED
from broker.client.shared import SharedConnection
from broker.wire.errors import Unavailable


class LoopThread:
    """It runs until it is closed or `client` is collected, and then closes `connections`."""

    def __init__(self, client: object, connections: dict[str, SharedConnection]) -> None:
        # An epoll set would be shared with forked children, whose clean-up could empty it.
        self.loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._shared = connections
        self._arrivals: deque[tuple[SharedConnection, Call, Future[Prediction]]] = deque()
        self._woken = self._closed = False
        self._thread = threading.Thread(target=self._run, name="plyfleet-client", daemon=True)
        self._thread.start()
        self._stop = weakref.finalize(client, self.loop.call_soon_threadsafe, self.loop.stop)
        self._stop.atexit = False

    def add(self, connection: SharedConnection, call: Call, future: Future[Prediction]) -> None:
        self._arrivals.append((connection, call, future))
        if self._closed:
            self._refuse_arrivals()
        elif not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # the loop has just closed, and refused the call
                self.loop.call_soon_threadsafe(self._admit)

    def is_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def close(self) -> None:
        self._stop()
        if not self.is_this_thread():
            self._thread.join()

    def _admit(self) -> None:
        self._woken = False
        while self._arrivals and not self._closed:
            connection, call, future = self._arrivals.popleft()
            connection.add(call, future)

    def _refuse_arrivals(self) -> None:
        with suppress(IndexError):
            while True:
                settle(self._arrivals.popleft()[2], Unavailable(CLOSED))

    def _run(self) -> None:
        self.loop.run_forever()
        self._closed = True
        self._refuse_arrivals()
        for connection in list(self._shared.values()):
            self.loop.run_until_complete(connection.close())
        self.loop.close()

"""A thread with an event loop, on which a blocking client's concurrent calls travel."""

import asyncio
import selectors
import threading
import weakref
from collections import deque
from concurrent.futures import Future
from contextlib import suppress

from broker.client.calls import Call
from broker.client.channel import CLOSED, Channel
from broker.client.prediction import Prediction, settle
from broker.wire.errors import Unavailable


class Carrier:
    """It runs until it is closed or `client` is collected, and then closes `channels`."""

    def __init__(self, client: object, channels: dict[str, Channel]) -> None:
        # An epoll set would be shared with forked children, whose clean-up could empty it.
        self.loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._channels = channels
        self._arrivals: deque[tuple[Channel, Call, Future[Prediction]]] = deque()
        self._woken = self._closed = False
        self._thread = threading.Thread(target=self._run, name="plyfleet-client", daemon=True)
        self._thread.start()
        self._stop = weakref.finalize(client, self.loop.call_soon_threadsafe, self.loop.stop)
        self._stop.atexit = False

    def add(self, channel: Channel, call: Call, future: Future[Prediction]) -> None:
        self._arrivals.append((channel, call, future))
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
            channel, call, future = self._arrivals.popleft()
            channel.add(call, future)

    def _refuse_arrivals(self) -> None:
        with suppress(IndexError):
            while True:
                settle(self._arrivals.popleft()[2], Unavailable(CLOSED))

    def _run(self) -> None:
        self.loop.run_forever()
        self._closed = True
        self._refuse_arrivals()
        for channel in list(self._channels.values()):
            self.loop.run_until_complete(channel.close())
        self.loop.close()

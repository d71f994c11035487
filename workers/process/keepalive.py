"""A child process that renews a role's leases and heartbeats while native code holds its GIL.

It stops as soon as the role is dead or suspended, and once the role has been silent for so long
that it has hung. Its orders come as msgpack on a socket, which keeps the URL off its command line.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Self

import msgpack
import psutil

from broker.connection.commands import Script
from broker.connection.keepalive import Keepalive, Renewal
from broker.connection.transport import Transport
from broker.registry.presence import overdue
from broker.wire.errors import FleetError
from workers.process.pulse import hang_limit

_START_SECONDS = 10.0
_RESTART_SECONDS = 5.0
_OVERDUE = 1.25  # periods
_script = cache(Script)
_NOT_RUNNING = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)


def kept_alive(transport: Transport) -> AbstractContextManager[object]:
    """Cover the renewals that go by `transport`, if this process can tell when it has hung."""
    limit = hang_limit()
    return nullcontext() if limit is None else _KeepaliveProcess(transport, limit)


class _KeepaliveProcess(Keepalive):
    def __init__(self, transport: Transport, limit: float) -> None:
        self._transport, self._limit = transport, limit
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._start()
        self._transport.keepalive = self
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.keepalive = Keepalive()
        with self._lock:
            self._stop()
            self._restart_at = float("inf")

    def cover(self, name: str, renewal: Renewal) -> None:
        self._tell(name, renewal)

    def uncover(self, name: str) -> None:
        self._tell(name, None)

    def await_start(self) -> None:
        with suppress(OSError):
            self._socket.recv(1, socket.MSG_PEEK)

    def _tell(self, name: str, renewal: Renewal | None) -> None:
        with self._lock:
            try:
                self._socket.sendall(msgpack.packb((name, renewal)))
            except OSError:  # it was killed. Its successor hears of each renewal within a period
                self._stop()
                if time.monotonic() > self._restart_at:
                    self._start()

    def _start(self) -> None:
        self._socket, far_end = socket.socketpair()
        self._socket.settimeout(_START_SECONDS)
        with far_end:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # a role that is told to stop still finishes its batch
            )
        self._restart_at = time.monotonic() + _RESTART_SECONDS
        terms = (self._transport.url, self._transport.namespace, os.getpid(), self._limit)
        self._socket.sendall(msgpack.packb(terms))

    def _stop(self) -> None:
        self._child.kill()
        self._child.wait()
        self._socket.close()


class _Renewer:
    """The child's side. Each renewal has a thread, since each may be on a shard of its own."""

    def __init__(self, url: str, namespace: str, parent: int, limit: float) -> None:
        self._transport, self._limit = Transport(url, namespace), limit
        self._parent = psutil.Process(parent)
        self._covered: dict[str, tuple[Renewal, float]] = {}

    def obey(self, name: str, renewal: Renewal | None) -> None:
        if renewal is None:
            self._covered.pop(name, None)
            return
        is_new = name not in self._covered
        self._covered[name] = renewal, time.monotonic()
        if is_new:
            threading.Thread(target=self._watch, args=(name,), daemon=True).start()

    def _watch(self, name: str) -> None:
        while covered := self._covered.get(name):
            renewal, heard = covered
            silence, period = time.monotonic() - heard, renewal.period
            if silence < period * _OVERDUE:
                time.sleep(period * _OVERDUE - silence)
                continue
            if os.getppid() != self._parent.pid:
                os._exit(0)  # a child that it forked may keep the socket open
            with suppress(FleetError, psutil.Error):
                if silence < self._limit and self._parent.status() not in _NOT_RUNNING:
                    model, script, keys, arguments, _ = overdue(renewal, silence)
                    self._transport.run(model, _script(script), keys, arguments)
            time.sleep(period)


def _main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager sends it to every process
    line = socket.socket(fileno=0)
    orders = msgpack.Unpacker(line.makefile("rb", buffering=0))
    with suppress(OSError, psutil.Error, StopIteration):  # the role has ended
        renewer = _Renewer(*next(orders))
        line.sendall(b"!")
        for name, renewal in orders:
            renewer.obey(name, renewal and Renewal(*renewal))


if __name__ == "__main__":
    _main()

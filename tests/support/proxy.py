"""A loopback TCP proxy that slows connections, or breaks them at chosen moments."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Trap:
    marker: bytes
    after: bool
    silent: bool
    times: int


class Proxy:
    """It forwards to the loopback port `target`. `accepted` counts the connections made to it.

    rate: the bytes a second that all connections share, each way.
    rewrite: bytes to replace in what the target says, by others as long.
    """

    def __init__(self, target, rate=None, rewrite=None):
        self.target, self.accepted = target, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self._directions = _Direction(rate, {}), _Direction(rate, rewrite or {})
        self._pipes, self._traps, self._lock = set(), [], threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def trap(self, marker, after=False, silent=False, times=1):
        """Break the next connections on which `marker` passes, either way.

        The bytes that hold it are lost, or with `after`, their answer is. If `silent`, neither end
        is told: the connection stays open and carries nothing.
        """
        self._traps.append(Trap(marker, after, silent, times))
        return self._traps[-1]

    def cut(self):
        for pipe in list(self._pipes):
            pipe.cut()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()

    def _accept(self):
        with self._listener, suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.accepted += 1
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as far:
            pipe = _Pipe(near, far, self._spring, self._directions)
            self._pipes.add(pipe)
            pipe.run()
            self._pipes.remove(pipe)

    def _spring(self, data):
        with self._lock:
            for trap in self._traps:
                if trap.times and trap.marker in data:
                    trap.times -= 1
                    return trap
        return None


class _Direction:
    """One direction of all the connections."""

    def __init__(self, rate, rewrite):
        self._rate, self._rewrite = rate, rewrite
        self._free_at, self._lock = 0.0, threading.Lock()

    def carry(self, data):
        if self._rate:
            with self._lock:
                self._free_at = max(self._free_at, time.monotonic()) + len(data) / self._rate
                wait = self._free_at - time.monotonic()
            time.sleep(max(wait, 0))
        for old, new in self._rewrite.items():
            data = data.replace(old, new)
        return data


class _Pipe:
    def __init__(self, near, far, spring, directions):
        self._ends, self._spring, self._trap, self._directions = (
            (near, far),
            spring,
            None,
            directions,
        )

    def run(self):
        (near, far), (there, home) = self._ends, self._directions
        back = threading.Thread(target=self._pump, args=(far, near, home), daemon=True)
        back.start()
        self._pump(near, far, there)
        back.join()

    def cut(self):
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _pump(self, source, sink, direction):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                earlier = self._trap
                trap = earlier or self._spring(data)
                if trap and not earlier:
                    self._trap = trap
                if not trap or (trap.after and not earlier):
                    sink.sendall(direction.carry(data))
                elif not trap.silent:
                    break
        self.cut()

"""A loopback TCP proxy that breaks connections at chosen moments."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Trap:
    marker: bytes
    after: bool
    silent: bool
    times: int


class Proxy:
    """It forwards to the loopback port `target`. `accepted` counts the connections made to it."""

    def __init__(self, target):
        self.target, self.accepted = target, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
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
            pipe = _Pipe(near, far, self._spring)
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


class _Pipe:
    def __init__(self, near, far, spring):
        self._ends, self._spring, self._trap = (near, far), spring, None

    def run(self):
        back = threading.Thread(target=self._pump, args=self._ends[::-1], daemon=True)
        back.start()
        self._pump(*self._ends)
        back.join()

    def cut(self):
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                earlier = self._trap
                trap = earlier or self._spring(data)
                if trap and not earlier:
                    self._trap = trap
                if not trap or (trap.after and not earlier):
                    sink.sendall(data)
                elif not trap.silent:
                    break
        self.cut()

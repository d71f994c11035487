"""The child process that converts and checks users' Keras graphs, and the worker's end of it.

TensorFlow's Python would hold the GIL against serving, and its converter leaks. In a child it does
neither harm: the child leaves when it has grown or sat idle, and the next job starts another.
"""

import os
import queue
import resource
import subprocess
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import msgpack

from broker.registry.catalog import Manifest
from broker.wire.errors import ModelError
from workers.models.failures import one_line
from workers.models.formats.graphs import GraphSource
from workers.models.formats.keras_file import read_keras
from workers.models.formats.keras_function import find_function
from workers.models.formats.stamps import read_stamp, write_stamp
from workers.models.runtimes.backend import forgo_keras_extras, load_tensorflow
from workers.models.runtimes.conversion import Conversions

_JOB_SECONDS = 600
_IDLE_SECONDS = 300
_MOST_GROWTH = 1.08
_NICENESS = 5  # enough to give way to serving, too little to starve on a full machine


class Converter:
    """One child serves every model in the process, and ends when its last user leaves."""

    def __init__(self) -> None:
        self._users: set[object] = set()
        self._turn = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def join(self, user: object) -> None:
        self._users.add(user)

    def leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users and (child := self._child):
            child[0].kill()  # first, so that a job in progress gives up its turn
            with self._turn:
                self._reap()

    def serves(self, user: object) -> bool:
        return user in self._users

    def read_keras(self, file: bytes, outputs: Sequence[str] | None) -> tuple[Manifest, bytes]:
        manifest, weights = self._ask("read", file, outputs)
        return read_stamp(manifest), weights

    def convert(self, manifest: Manifest, weights: bytes, file: GraphSource, proven: bool) -> bytes:
        stamp = write_stamp(manifest)
        return bytes(self._ask("convert", stamp, _code_of(file), weights, file, proven))

    def _ask(self, *job: Any) -> Any:
        with self._turn:
            status = None
            for _ in range(2):  # the child may have left since the last job
                if not self._users:
                    raise ModelError("the worker is stopping")
                try:
                    error, result = self._exchange(msgpack.packb(job))
                except (EOFError, OSError):
                    status = self._reap()
                    continue
                if error:
                    raise ModelError(error)
                return result
        raise ModelError(f"the process that converts models ended with status {status}")

    def _exchange(self, job: bytes) -> Any:
        self._child = self._child or _spawn()
        connection = self._child[1]
        connection.send_bytes(job)
        if not connection.poll(_JOB_SECONDS):
            self._reap()
            raise ModelError(f"the conversion did not finish in {_JOB_SECONDS} s")
        return msgpack.unpackb(connection.recv_bytes())

    def _reap(self) -> int | None:
        if self._child is None:
            return None
        (process, connection), self._child = self._child, None
        process.kill()
        connection.close()
        return process.wait()


CONVERTER = Converter()


def _code_of(file: GraphSource) -> str | None:
    return find_function(file).digest if isinstance(file, str) else None


def _spawn() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "CUDA_VISIBLE_DEVICES": "-1"},
            process_group=0,  # Ctrl-C is for the worker, which then ends the child
        )
    return process, ours


def _serve(connection: Connection) -> None:
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, jobs), daemon=True).start()
    forgo_keras_extras()
    conversions = Conversions()
    settled = 0  # the size that its graphs need
    known: set[str] = set()
    while _peak_memory() <= settled * _MOST_GROWTH or not known:
        kind, *arguments = msgpack.unpackb(jobs.get(timeout=_IDLE_SECONDS))
        connection.send_bytes(msgpack.packb(_work(conversions, kind, arguments)))
        if kind == "convert" and arguments[0] not in known:
            if not known:  # not before: the worker cannot start without the first one
                os.nice(_NICENESS)
            known.add(arguments[0])
            settled = _peak_memory()


def _work(conversions: Conversions, kind: str, arguments: list[Any]) -> tuple[str | None, Any]:
    try:
        load_tensorflow(threads=1, device="cpu")
        if kind == "convert":
            stamp, code, weights, file, proven = arguments
            if code != _code_of(file):
                raise ModelError(f"{file} has been edited since this worker started")
            return None, conversions.convert(read_stamp(stamp), weights, file, proven)
        manifest, weights = read_keras(*arguments)
        return None, (write_stamp(manifest), weights)
    except Exception as error:
        return one_line(error), None


def _listen(connection: Connection, jobs: "queue.SimpleQueue[bytes]") -> None:
    """However the parent ends, its end of the pipe closes, and this ends the child at once."""
    try:
        while True:
            jobs.put(connection.recv_bytes())
    finally:
        os._exit(0)


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])))
    finally:
        os._exit(0)  # idle or grown; there is nothing to save, and TensorFlow is slow to unload

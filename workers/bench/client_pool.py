"""Client processes that outlive a run, and start each one together."""

import multiprocessing
import signal
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Self

from broker import Timeout, Unavailable
from workers.bench.client import Caller, run_client
from workers.bench.load import Load, Run

_SECONDS_TO_TELL = 3e-4  # a client when to start
_LONGEST_SILENCE = 180  # seconds


class ClientPool:
    """After a run that fails, it is good only for closing."""

    def __init__(self, preload: Sequence[str] = ()) -> None:
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__, *preload])
        self._processes: list[BaseProcess] = []
        self._pipes: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.kill()
            process.join()
            pipe.close()

    def run(
        self,
        line: Caller,
        load: Load,
        seeds: Sequence[int],
        during: AbstractContextManager[Any] | None = None,
    ) -> list[Run]:
        """One client for each seed. `during` is entered for the timed part alone."""
        while len(self._pipes) < len(seeds):
            ours, theirs = self._context.Pipe()
            with theirs:
                (process := self._process(theirs)).start()
            self._processes.append(process)
            self._pipes.append(ours)
        pipes = self._pipes[: len(seeds)]
        for pipe, seed in zip(pipes, seeds, strict=True):
            pipe.send((line, load, seed))
        _hear(pipes)
        with during or nullcontext():
            _release(pipes)
            _hear(pipes)
        _release(pipes)
        return _hear(pipes)

    def _process(self, pipe: Connection) -> BaseProcess:
        return self._context.Process(target=_work, args=(pipe,), daemon=True)


def _release(pipes: Sequence[Connection]) -> None:
    start = time.monotonic() + _SECONDS_TO_TELL * len(pipes)
    for pipe in pipes:
        pipe.send(start)


def _hear(pipes: Sequence[Connection]) -> list[Any]:
    heard = []
    for pipe in pipes:
        if not pipe.poll(_LONGEST_SILENCE):
            raise Timeout(f"a client of the benchmark has had no answer for {_LONGEST_SILENCE} s")
        try:
            heard.append(pipe.recv())
        except (EOFError, ConnectionError):
            raise Unavailable("a client process of the benchmark died") from None
        if isinstance(heard[-1], Exception):
            raise heard[-1]
    return heard


def _work(pipe: Connection) -> None:
    def meet() -> float:
        pipe.send(None)
        return float(pipe.recv())

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends this
    with suppress(EOFError, BrokenPipeError):
        while True:
            line, load, seed = pipe.recv()
            try:
                pipe.send(run_client(line, load, seed, meet))
            except Exception as error:
                pipe.send(error)

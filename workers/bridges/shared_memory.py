"""Stands in for the Python helper of an engine that asks through POSIX shared memory.

The segment holds an int32 code, and then the inputs as int32s, which the outputs overwrite as
float32s. Whoever holds the semaphore may touch it.
"""

import logging
import struct
import threading
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from broker import Client
from broker.connection.backoff import UntilStopped
from broker.connection.transport import Transport
from broker.wire.errors import (
    AccessDenied,
    BadRequest,
    Overloaded,
    Timeout,
    Unavailable,
    UnknownModel,
)
from broker.wire.keys import check_name
from broker.wire.messages import check_version
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import NUMERIC, Array
from workers.bridges.shared_objects import Engine, attach
from workers.options.roles import ShmOptions
from workers.process.monitor import Monitor
from workers.process.pulse import Pulse, beat
from workers.report import metrics

log = logging.getLogger(__name__)

T = TypeVar("T")
REQUEST, REPLY, QUIT = 0, 1, 2
_CODE = struct.Struct("<i")
_HICCUPS = (Overloaded, Timeout, Unavailable, UnknownModel)
_FIRST_PAUSE, _LONGEST_PAUSE = 20e-6, 5e-3
_LOOK_SECONDS = 0.2


class BlockLayout:
    """Where a model's inputs and outputs lie in a segment."""

    def __init__(self, signature: Signature) -> None:
        self._inputs, self._outputs = signature.inputs, list(signature.outputs)
        self._reads, self._writes = _sizes(signature.inputs), _sizes(signature.outputs)
        pair = [signature.policy_output or "", signature.value_output or ""]
        if sorted(pair) == sorted(self._outputs):  # as engines expect, whatever the model's order
            self._outputs = pair
        self.size = _CODE.size + 4 * max(sum(self._reads.values()), sum(self._writes.values()))

    def __str__(self) -> str:
        reads = ", ".join(f"{name} ({size})" for name, size in self._reads.items())
        writes = ", ".join(f"{name} ({self._writes[name]})" for name in self._outputs)
        return f"int32s of {reads} in; float32s of {writes} out"

    def read(self, segment: bytes) -> dict[str, Array]:
        inputs, at = {}, _CODE.size
        for name, size in self._reads.items():
            inputs[name] = np.frombuffer(segment, "<i4", size, at).reshape(self._inputs[name].shape)
            at += 4 * size
        return inputs

    def encode(self, outputs: Mapping[str, Array]) -> bytes:
        if {name: array.size for name, array in outputs.items()} != self._writes:
            raise BadRequest("the model was replaced by one with other outputs")
        return b"".join(outputs[name].astype("<f4").tobytes() for name in self._outputs)


def _sizes(specs: Mapping[str, TensorSpec]) -> dict[str, int]:
    sizes = {}
    for name, spec in specs.items():
        if spec.size is None or spec.dtype not in NUMERIC:
            raise BadRequest(f"a segment holds numbers of a fixed shape, and {name} is {spec}")
        sizes[name] = spec.size
    return sizes


class Bridge:
    def __init__(
        self,
        engine: Engine,
        fleet: Client,
        model: str,
        version: int | str | None,
        stop: threading.Event,
    ) -> None:
        self._engine, self._fleet, self._model, self._version = engine, fleet, model, version
        self._stop = stop
        self._ending: str | None = None
        self._pause, self._next_look = _FIRST_PAUSE, 0.0
        self.requests, self.fleet_seconds = 0, 0.0

    def run(self) -> None:
        """Answer until the engine quits or goes, or `stop` is set."""
        began = time.monotonic()
        try:
            if layout := self._find_layout():
                log.info("answering with %s: %s", self._model, layout)
                while not self._is_over():
                    beat()
                    self.step(layout)
        finally:
            log.info(
                "%s: %d requests in %.2f seconds, %.2f of them waiting for the fleet",
                self._ending or "failed",
                self.requests,
                time.monotonic() - began,
                self.fleet_seconds,
            )

    def step(self, layout: BlockLayout) -> None:
        """Take the semaphore, do as the code says, and release it, whatever happens."""
        if self._engine.acquire():
            try:
                code = self._code()
                if code == REQUEST:
                    self._answer(layout)
                elif code == QUIT:
                    self._ending = "the engine quit"
                elif code != REPLY:
                    raise BadRequest(f"the segment's code is {code}; expected 0, 1 or 2")
            finally:
                self._engine.release()
        # Semaphores are not fair: without a pause this side would take it straight back. The pause
        # grows while nobody collects the reply, so an idle or dead engine costs next to nothing.
        time.sleep(self._pause)
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)

    def _find_layout(self) -> BlockLayout | None:
        info = self._persist(lambda: self._fleet.info(self._model))
        if info is None:
            return None
        layout, size = BlockLayout(info.signature), len(self._engine.memory)
        if size < layout.size:
            raise BadRequest(
                f"the segment is too small: it has {size} bytes and {self._model!r} needs "
                f"{layout.size} (a code of 4; {layout})"
            )
        return layout

    def _answer(self, layout: BlockLayout) -> None:
        memory, began = self._engine.memory, time.monotonic()
        inputs = layout.read(memory[: layout.size])
        outputs = self._persist(
            lambda: self._fleet.predict(self._model, inputs, version=self._version)
        )
        self.fleet_seconds += time.monotonic() - began
        if outputs is not None:  # else the request stays as it is, for the next bridge
            reply = layout.encode(outputs)
            memory[_CODE.size : _CODE.size + len(reply)] = reply
            memory[: _CODE.size] = _CODE.pack(REPLY)
            self.requests, self._pause = self.requests + 1, _FIRST_PAUSE

    def _persist(self, call: Callable[[], T]) -> T | None:
        """`call`'s result, however long the fleet is away; None if the end comes first."""
        backoff = UntilStopped(self._stop)
        while True:
            try:
                result = call()
            except AccessDenied:
                raise
            except _HICCUPS as error:
                backoff.wait(error)
                if self._code() == QUIT:
                    self._ending = "the engine quit"
                if self._is_over():
                    return None
            else:
                backoff.reset()
                return result

    def _code(self) -> int:
        return int.from_bytes(self._engine.memory[: _CODE.size], "little", signed=True)

    def _is_over(self) -> bool:
        if not self._ending and self._stop.is_set():
            self._ending = "stopped"
        if not self._ending and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            if self._engine.is_gone():
                self._ending = "the engine's objects are gone"
        return self._ending is not None


def run(options: ShmOptions, monitor: Monitor) -> None:
    model, version = check_name(options.model), check_version(options.version)
    with Transport(options.redis, options.namespace) as transport:
        transport.check_login(model)
    with Client(options.redis, options.namespace, options.timeout) as fleet:
        if not (engine := attach(options.semaphore, options.segment, options.wait, monitor.stop)):
            return
        with engine, Pulse("the bridge"):
            bridge = Bridge(engine, fleet, model, version, monitor.stop)
            monitor.exports.append(
                lambda scrape: metrics.shm(scrape, model, bridge.requests, bridge.fleet_seconds)
            )
            monitor.set_ready()
            bridge.run()

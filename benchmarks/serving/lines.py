"""The leanest client that each other server allows: kept-alive sockets, and no library."""

import asyncio
import json
import re
import socket
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Client as connect_pipe

import numpy as np
import orjson

from workers.bench.load import Load

HOST = "127.0.0.1"
PATIENCE = 120  # seconds
_LENGTH = re.compile(rb"\ncontent-length: (\d+)")


class RawBody:
    """The boards' bytes in, and each output's bytes out, at the end of the reply."""

    def __init__(self, load: Load) -> None:
        self.headers = b"content-type: application/octet-stream\r\n"
        self._outputs, self.reply_bytes = [], 0
        for name, spec in load.signature.outputs.items():
            self._outputs.append((name, (load.rows, *spec.shape), spec.dtype, self.reply_bytes))
            self.reply_bytes += load.rows * spec.size * np.dtype(spec.dtype).itemsize

    def encode(self, boards: np.ndarray) -> bytes:
        return boards.tobytes()

    def decode(self, buffer: memoryview, start: int, end: int) -> dict[str, np.ndarray]:
        start = end - self.reply_bytes
        return {
            name: np.ndarray(shape, dtype, buffer, start + offset)
            for name, shape, dtype, offset in self._outputs
        }


class InferenceProtocolBody(RawBody):
    """The Open Inference Protocol with binary tensors, where JSON comes before the same bytes."""

    def __init__(self, load: Load) -> None:
        super().__init__(load)
        spec = load.signature.inputs["board"]
        board = {"name": "board", "datatype": "UINT8", "shape": [load.rows, *spec.shape]}
        board["parameters"] = {"binary_data_size": load.rows * spec.size}
        call = {"inputs": [board], "parameters": {"binary_data_output": True}}
        self._call = json.dumps(call).encode()
        self.headers += b"inference-header-content-length: %d\r\n" % len(self._call)

    def encode(self, boards: np.ndarray) -> bytes:
        return self._call + boards.tobytes()


class JsonBody:
    headers = b"content-type: application/json\r\n"

    def __init__(self, load: Load) -> None:
        self.reply_bytes = 8 * RawBody(load).reply_bytes  # at most

    def encode(self, boards: np.ndarray) -> bytes:
        return orjson.dumps({"board": boards}, option=orjson.OPT_SERIALIZE_NUMPY)

    def decode(self, buffer: memoryview, start: int, end: int) -> dict[str, np.ndarray]:
        outputs = orjson.loads(buffer[start:end])
        return {name: np.array(output, np.float32) for name, output in outputs.items()}


class _Exchange:
    """HTTP/1.1 on one connection, without the I/O. A reply lasts until the next request."""

    def __init__(self, line: "HttpLine", load: Load) -> None:
        self._body = line.body(load)
        self._head = f"POST {line.path} HTTP/1.1\r\nhost: {HOST}\r\n".encode() + self._body.headers
        self._bytes = bytearray(self._body.reply_bytes + 4096)
        self._buffer = memoryview(self._bytes)
        self._filled = self._start = self._end = 0

    def request(self, inputs: dict[str, np.ndarray]) -> bytes:
        self._filled = self._end = 0
        body = self._body.encode(inputs["board"])
        return b"%bcontent-length: %d\r\n\r\n%b" % (self._head, len(body), body)

    def room(self) -> memoryview:
        return self._buffer[self._filled :]

    def received(self, count: int) -> dict[str, np.ndarray] | None:
        """The outputs, once the reply is whole."""
        if not count:
            raise ConnectionError("the server hung up")
        self._filled += count
        if not self._end:
            if (blank := self._bytes.find(b"\r\n\r\n", 0, self._filled)) < 0:
                return None
            if not self._bytes.startswith(b"HTTP/1.1 200"):
                raise ConnectionError(
                    f"the server said {bytes(self._bytes[: self._filled])!r:.500}"
                )
            self._start = blank + 4
            self._end = self._start + int(_LENGTH.search(self._bytes, 0, blank)[1])
        if self._filled < self._end:
            return None
        return self._body.decode(self._buffer, self._start, self._end)


class _AsyncExchange(asyncio.BufferedProtocol):
    def __init__(self, exchange: _Exchange) -> None:
        self._exchange, self._reply = exchange, None

    def connection_made(self, transport) -> None:
        self._transport = transport  # asyncio has set TCP_NODELAY
        self._loop = asyncio.get_running_loop()

    def call(self, inputs, select=None) -> asyncio.Future:
        self._reply = self._loop.create_future()
        self._transport.write(self._exchange.request(inputs))
        return self._reply

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._exchange.room()

    def buffer_updated(self, nbytes: int) -> None:
        if outputs := self._exchange.received(nbytes):
            self._reply.set_result(outputs)

    def connection_lost(self, error: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(error or ConnectionError("the server hung up"))


@dataclass(frozen=True)
class HttpLine:
    port: int
    path: str
    body: type = RawBody

    @contextmanager
    def open(self, load: Load):
        def call(inputs, select=None):
            link.sendall(exchange.request(inputs))
            while not (outputs := exchange.received(link.recv_into(exchange.room()))):
                pass
            return outputs

        exchange = _Exchange(self, load)
        with socket.create_connection((HOST, self.port)) as link:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # The kernel's timeout, since Python's own would cost a poll before each call.
            patience = np.array([PATIENCE, 0], "l").tobytes()
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, patience)
            yield call

    @asynccontextmanager
    async def open_async(self, load: Load):
        with ExitStack() as stack:
            calls = []
            for _ in range(load.in_flight):
                transport, protocol = await asyncio.get_running_loop().create_connection(
                    lambda: _AsyncExchange(_Exchange(self, load)), HOST, self.port
                )
                stack.callback(transport.close)
                calls.append(protocol.call)
            yield calls


@dataclass(frozen=True)
class PipeLine:
    path: str

    @contextmanager
    def open(self, load: Load):
        def call(inputs, select=None):
            pipe.send(inputs["board"])
            return pipe.recv()

        with connect_pipe(self.path) as pipe:
            yield call

    @asynccontextmanager
    async def open_async(self, load: Load):
        with ExitStack() as stack:
            pipes = [stack.enter_context(connect_pipe(self.path)) for _ in range(load.in_flight)]
            yield [stack.enter_context(_watching(pipe)) for pipe in pipes]


@contextmanager
def _watching(pipe):
    def call(inputs, select=None):
        nonlocal reply
        reply = loop.create_future()
        pipe.send(inputs["board"])
        return reply

    def read():
        try:
            reply.set_result(pipe.recv())
        except (EOFError, ConnectionError):
            reply.set_exception(ConnectionError("the server hung up"))

    loop, reply = asyncio.get_running_loop(), None
    loop.add_reader(pipe.fileno(), read)
    try:
        yield call
    finally:
        loop.remove_reader(pipe.fileno())

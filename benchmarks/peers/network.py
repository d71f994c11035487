"""What mosec and LitServe compute: plyfleet's own LiteRT runner, between raw bytes.

A request is the boards' bytes. A reply is the bytes of each output in turn. Only the process
that computes imports this, so that a peer's other processes stay small.
"""

from pathlib import Path

import numpy as np

from benchmarks.peers.settings import SETTINGS
from broker.wire.signature import Signature
from workers.models.runtimes.litert import LiteRTModel


class Network:
    def __init__(self) -> None:
        signature = Signature.from_json(SETTINGS["signature"])
        content = Path(SETTINGS["litert"]).read_bytes()
        self._model = LiteRTModel(content, signature, SETTINGS["threads"])
        board, self._sent = signature.inputs["board"], np.dtype(SETTINGS["sent"])
        self._shape, self._dtype = board.shape, np.dtype(board.dtype)
        self._size = board.size * self._sent.itemsize

    def answer(self, body: bytes) -> bytes:
        return b"".join(self._predict(body))

    def answer_batch(self, bodies: list[bytes]) -> list[bytes]:
        policy, value = (memoryview(output) for output in self._predict(b"".join(bodies)))
        replies, start = [], 0
        for body in bodies:
            end = start + len(body) // self._size
            replies.append(b"".join((policy[start:end], value[start:end])))
            start = end
        return replies

    def _predict(self, body: bytes) -> tuple[np.ndarray, np.ndarray]:
        boards = np.frombuffer(body, self._sent).reshape(-1, *self._shape)
        outputs = self._model.predict({"board": boards.astype(self._dtype, copy=False)})
        return outputs["policy"], outputs["value"]

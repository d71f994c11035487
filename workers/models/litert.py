"""A LiteRT model, run on interpreters of a few fixed batch sizes."""

import threading
import time
from collections.abc import Mapping
from contextlib import nullcontext

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from broker.signature import Signature
from broker.tensors import Array
from workers.models.model import Model
from workers.models.noise import without_chatter
from workers.models.samples import sample_batch

_LONG_CALL = 1e-3  # seconds: beside this, a call's fixed cost is nothing
_WORTH_THREADS = 4e-4  # seconds: a shorter call loses more by waking threads than it gains
_WORTH_DOUBLING = 0.85  # of the time a row
_announced = threading.Event()  # LiteRT announces its delegate once in a process


class LiteRTModel(Model):
    """Resizing an interpreter is slow and padding is waste, so 13 rows run as 8, 4 and 1.

    The file's inputs and outputs are in the order of `signature`.
    """

    runtime = "litert"

    def __init__(
        self, content: bytes, signature: Signature, threads: int = 1, max_batch: int | None = None
    ) -> None:
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self.max_batch = max_batch or self.max_batch
        self._first_input = next(iter(self.inputs))
        self._runners: dict[int, _Runner] = {}
        # Each size holds a copy of the weights, so stop doubling as soon as it stops paying.
        rows, before = 1, float("inf")
        while rows <= self.max_batch:
            runner = _Runner(content, signature, rows, threads=1)
            seconds = runner.time()
            if threads > 1 and seconds > _WORTH_THREADS:
                runner = _Runner(content, signature, rows, threads)
            self._runners[rows], self._largest = runner, rows
            if seconds > _LONG_CALL * threads and seconds / rows > _WORTH_DOUBLING * before:
                break
            rows, before = rows * 2, seconds / rows

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        rows = len(batch[self._first_input])
        if runner := self._runners.get(rows):
            return runner.run(batch)
        parts, start = [], 0
        while start < rows:
            size = min(self._largest, 1 << (rows - start).bit_length() - 1)
            chunk = {name: array[start : start + size] for name, array in batch.items()}
            parts.append(self._runners[size].run(chunk))
            start += size
        return {name: np.concatenate([part[name] for part in parts]) for name in self.outputs}


class _Runner:
    """One warm interpreter for exactly `rows` rows."""

    def __init__(self, content: bytes, signature: Signature, rows: int, threads: int) -> None:
        self._sample = sample_batch(signature.inputs, rows)
        with nullcontext() if _announced.is_set() else without_chatter():
            interpreter = self._interpreter = Interpreter(
                model_content=content, num_threads=threads
            )
            inputs = [detail["index"] for detail in interpreter.get_input_details()]
            outputs = [detail["index"] for detail in interpreter.get_output_details()]
            self._inputs = list(zip(signature.inputs, inputs, strict=True))
            self._outputs = list(zip(signature.outputs, outputs, strict=True))
            for name, index in self._inputs:
                interpreter.resize_tensor_input(index, self._sample[name].shape)
            interpreter.allocate_tensors()
        _announced.set()
        self.run(self._sample)

    def run(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        interpreter = self._interpreter
        for name, index in self._inputs:
            interpreter.set_tensor(index, batch[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in self._outputs}

    def time(self) -> float:
        """The CPU time of one call, which other work on the machine hardly disturbs."""
        start = time.thread_time()
        self.run(self._sample)
        return time.thread_time() - start

"""python timed_worker.py FILE OPTIONS: a worker that keeps, in FILE, the network's CPU seconds.

The network is LiteRT's `invoke` alone, which is the same code in every checkout.
"""

import mmap
import sys
import time
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from cli import app

invoke = Interpreter.invoke


def timed_invoke(interpreter: Interpreter) -> None:
    began = time.thread_time()
    invoke(interpreter)
    total[0] += time.thread_time() - began


if __name__ == "__main__":
    with Path(sys.argv[1]).open("r+b") as file:
        total = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")
    Interpreter.invoke = timed_invoke
    app(["worker", *sys.argv[2:]])

"""A game client with nothing else in it. It asks about Tablut boards, and waits to be weighed."""

import sys

import numpy as np

from broker import Client

if __name__ == "__main__":
    random = np.random.default_rng(0)
    with Client(timeout=60) as fleet:
        for rows in [1, 64] * int(sys.argv[1]):
            boards = random.integers(0, 2, (rows, 4, 9, 9), np.uint8)
            fleet.predict("tablut", boards)
            fleet.submit("tablut", boards).result()
        print("done", flush=True)
        sys.stdin.read()

"""Coverage-guided fuzzing of the request and episode decoders: `make fuzz`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["broker"]):
    from tests.broker.hostile import SEEDS, decode_either, mutate


def one_input(data):
    """Raw bytes reach the unpacker; mutated fields reach the checks behind it."""
    decode_either(data)
    decode_either(mutate(data))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], one_input)
        atheris.Fuzz()

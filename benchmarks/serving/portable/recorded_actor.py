"""python recorded_actor.py FILE COUNT OPTIONS: an actor that saves its first requests, and ends."""

import os
import pickle
import sys
from pathlib import Path

from broker.client.pipeline import Pipeline
from cli import app

submit, requests = Pipeline.submit, []


def recorded_submit(pipeline, boards, *, select=None, **more):
    if select:
        offsets, indices = select["policy"].offsets, select["policy"].indices
        requests.append((boards.copy(), offsets.copy(), indices.copy()))
    if len(requests) == int(sys.argv[2]):
        Path(sys.argv[1]).write_bytes(pickle.dumps(requests))
        os._exit(0)
    return submit(pipeline, boards, select=select, **more)


if __name__ == "__main__":
    Pipeline.submit = recorded_submit
    app(["selfplay", *sys.argv[3:]])

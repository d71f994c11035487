"""python recorded_actor.py FILE COUNT OPTIONS: an actor that saves its first requests, and ends."""

import os
import pickle
import sys
from pathlib import Path

from broker import Client
from cli import app

submit, requests = Client.submit, []


def recorded_submit(fleet, model, boards, *, select=None, **more):
    if select:
        offsets, indices = select["policy"].offsets, select["policy"].indices
        requests.append((boards.copy(), offsets.copy(), indices.copy()))
    if len(requests) == int(sys.argv[2]):
        Path(sys.argv[1]).write_bytes(pickle.dumps(requests))
        os._exit(0)
    return submit(fleet, model, boards, select=select, **more)


if __name__ == "__main__":
    Client.submit = recorded_submit
    app(["selfplay", *sys.argv[3:]])

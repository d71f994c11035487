"""A design that people write by hand: a pipe to each client, and `predict_on_batch`.

The pipes come through a Unix socket, as the clients are not this process's children. They are
the same kind of connection that `multiprocessing.Pipe` makes.
"""

import selectors
import socket
from multiprocessing.connection import Connection

from benchmarks.peers import keras_network
from benchmarks.peers.settings import SETTINGS


def main() -> None:
    model, sample = keras_network.load()
    keras_network.warm_up(model.predict_on_batch, sample)
    listener = socket.create_server(SETTINGS["path"], family=socket.AF_UNIX, backlog=1024)
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    while True:
        waiting = {}
        for key, _ in selector.select():
            if (pipe := key.fileobj) is listener:
                selector.register(Connection(listener.accept()[0].detach()), selectors.EVENT_READ)
                continue
            try:
                waiting[pipe] = pipe.recv()
            except (EOFError, ConnectionError):
                selector.unregister(pipe)
                pipe.close()
        if waiting:
            replies = keras_network.answer_batch(model.predict_on_batch, list(waiting.values()))
            for pipe, reply in zip(waiting, replies, strict=True):
                pipe.send(reply)


if __name__ == "__main__":
    main()

"""How `written.tar.xz` was made: `PYTHONPATH=CHECKOUT_OF_7e81a7b python write.py FOLDER`.

It runs that release's own commands, and packs their data folder, their exports, Redis's keys as
commands, and the answers that each kept version gave.
"""

import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import keras
import msgpack
import numpy as np
import redis

from broker import Client, Episode
from cli import app

BOARD = np.tril(np.ones((3, 3), np.uint8)) * np.array([1, 0], np.uint8)[:, None, None]
EPISODE = Episode(np.stack([BOARD] * 3), [1, 2, 5], [1.0] * 3, legal=[[1, 2, 5]] * 3)
PLYFLEET = [sys.executable, "-P", "-m", "cli"]
MODELS = {"tictactoe": "tictactoe", "mine": "mine=net.keras"}


def wait_until(condition):
    while not condition():
        time.sleep(0.2)


def save_network(path):
    board = keras.Input((2, 3, 3), dtype="uint8", name="board")
    x = keras.layers.Flatten()(keras.layers.Rescaling(1.0)(board))
    outputs = {"policy": keras.layers.Dense(9)(x), "value": keras.layers.Dense(1, "tanh")(x)}
    keras.Model(board, outputs).save(path)


def lasting_keys(server):
    for key in sorted(key for key in server.keys() if server.ttl(key) == -1):  # noqa: SIM118
        match server.type(key):
            case b"string":
                yield "SET", key, server.get(key)
            case b"set":
                yield "SADD", key, *server.smembers(key)
            case b"hash":
                yield "HSET", key, *sum(server.hgetall(key).items(), ())
            case b"stream":
                for id, fields in server.xrange(key):
                    yield "XADD", key, id, *sum(fields.items(), ())
                for group in server.xinfo_groups(key):
                    yield "XGROUP", "CREATE", key, group["name"], "0", "MKSTREAM"


def main(folder):
    def start(*words):
        return subprocess.Popen([*PLYFLEET, *words, f"--redis={url}"], cwd=folder)

    def run(*words):
        app([*words, f"--redis={url}"], standalone_mode=False)

    os.chdir(folder)
    socket = folder / "redis.sock"
    url, answers = f"unix://{socket}", {}
    server = subprocess.Popen(["redis-server", "--port", "0", "--unixsocket", socket], cwd=folder)
    save_network(folder / "net.keras")
    models = [f"--model={model}" for model in MODELS.values()]
    options = "--blocks=1 --filters=2 --algorithm=reinforce --episodes-per-round=4 --steps=2"
    up = start("up", *models, *options.split(), "--max-message-mb=80")
    with Client(url, timeout=600) as fleet:
        for name, model in MODELS.items():
            fleet.predict(name, BOARD)
            for number in (1, 2):
                for _ in range(4):
                    fleet.push_episode(name, EPISODE)
                wait_until(lambda: fleet.info(name).labels["latest"] == number)  # noqa: B023
            run("promote", f"--model={name}", "1", "--label=best")
            replies = [fleet.predict(name, BOARD, version=number) for number in range(3)]
            answers[name] = [[reply.digest, reply["policy"].tolist()] for reply in replies]
            for suffix in ("tflite", "keras", "safetensors"):
                run("export", f"--model={model}", f"{name}.{suffix}")
        arena = start("arena", "--model=tictactoe", "--games=4", "--share=1")
        wait_until((folder / "plyfleet-data/tictactoe/ratings.json").exists)
        for process in (arena, up):
            process.terminate()
            process.wait()
        fleet.push_episode("tictactoe", EPISODE, id="waiting")
    (folder / "keys.msgpack").write_bytes(msgpack.packb(list(lasting_keys(redis.from_url(url)))))
    (folder / "answers.json").write_text(json.dumps(answers))
    server.kill()
    socket.unlink()


def pack(folder):
    def anonymous(entry):
        return entry.replace(uname="", gname="", deep=False)

    with tarfile.open(Path(__file__).with_name("written.tar.xz"), "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    main(folder := Path(sys.argv[1]).resolve())
    pack(folder)

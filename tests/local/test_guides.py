"""The manual's own commands and code, as they stand, at toy size."""

import json
import re

import psutil
import pytest

from broker import Client, TensorSpec
from tests.local.processes import Up
from tests.local.reader import Reader
from tests.support.servers import on_a_real_server
from tests.support.serving import Scale
from tests.support.topologies import Cluster
from tests.support.waiting import wait_until

TOY_PLAY = {"port": 0, "actors": 1, "simulations": 4}
TOY_NETWORK = {"blocks": 1, "filters": 8}


@pytest.fixture
def reader(plyfleet):
    return Reader(plyfleet)


def test_serve_your_model(reader, tmp_path):
    up = Up(reader.open("docs/serve.md").follow("plyfleet up", port=0, gateway_port=0), tmp_path)
    reader.follow("plyfleet promote")
    address = re.search(r"http://(\S+)", up.process.wait_for("gateway: http").log)[1]
    reader.swaps["localhost:8000"] = address
    with up.client() as fleet:
        assert fleet.info("scorer").labels.items() >= {"current": 0, "previous": 1}.items()
        wait_until(lambda: fleet.predict("scorer", [1, 2, 3]).version == 0)
    reader.follow()
    up.interrupt()


def test_teach_it_your_game_and_put_the_player_in_your_program(reader, plyfleet, tmp_path):
    training = {"games_at_once": 8, "episodes_per_round": 8, "batch_size": 16, "steps": 4}
    gating = {"gate": 1, "gate_games": 4, "threshold": 0.1}
    toy = TOY_PLAY | TOY_NETWORK | training | gating | {"gateway_port": 0, "interval": 0}
    up = Up(reader.open("docs/own-game.md").follow("plyfleet up", **toy), tmp_path)
    for sign in ("games/s", "losses: policy", "first wins", "bottleneck: ", "Elo "):
        up.process.wait_for(sign)

    def promoted():
        assert up.process.alive
        answer = plyfleet.run("status", "--json", "--window", 0, "--redis", up.url).stdout
        status = json.loads(answer)["models"]["chomp"]
        rated = [rating for rating in status["ratings"] if rating["version"]]
        return status["labels"]["current"] > 0 and rated and status

    with up.client() as fleet:  # which is cheaper to ask than the command
        wait_until(lambda: fleet.info("chomp").labels["current"] or not up.process.alive, 120)
    status = wait_until(promoted, timeout=120)
    actor = psutil.Process(up.pids("actor")[0])
    actor.suspend()  # or the fleet would keep a core busy for the rest of the test
    try:
        printed = reader.follow(window=0, games=2, simulations=2)
        reader.open("docs/player.md").follow("plyfleet export")
    finally:
        actor.resume()
    assert re.search(r"learning .*against chomp@0", printed, re.DOTALL)
    up.interrupt()
    reader.follow()

    assert {p["role"] for p in status["processes"]} == {"worker", "trainer", "selfplay", "arena"}
    assert (status["mode"], status["dead_letters"]) == ("gated", 0)
    assert len(up.pids()) == 6, "a role was restarted"
    catalog = json.loads((tmp_path / "plyfleet-data/chomp/catalog.json").read_text())
    assert catalog["labels"]["current"] >= status["labels"]["current"]


def test_train_in_your_own_loop(reader, tmp_path):
    reader.open("docs/own-loop.md")
    up = Up(reader.follow("plyfleet up", **TOY_PLAY, no_arena=1), tmp_path)
    reader.follow()
    board = [[[1, 1, 0], [0, 0, 0], [0, 0, 0]], [[0, 0, 0], [1, 0, 0], [0, 0, 1]]]
    with up.client() as fleet:
        assert fleet.predict("linear", board, version=3)["policy"].any()
    up.interrupt()


@on_a_real_server
def test_grow_past_one_machine(reader, tmp_path):
    """A second loopback address stands in for the network."""
    reader.swaps = {"192.168.1.5": "127.0.0.2", "./fleet.env": "plyfleet-data/_redis/fleet.env"}
    toy = TOY_PLAY | TOY_NETWORK | {"games_at_once": 2, "no_trainer": 1, "no_arena": 1}
    up = Up(reader.open("docs/scale.md").follow("plyfleet up", **toy), tmp_path)
    joined = [reader.follow("plyfleet worker")]
    joined += [reader.follow("plyfleet selfplay", games=1, games_at_once=1, simulations=2)]
    assert joined[1].wait() == 0
    with up.client() as fleet:
        assert len(fleet.info("tablut").workers) == 2
    assert joined[0].stop() == 0
    up.interrupt()

    with Cluster(tmp_path / "cluster") as cluster:
        reader.swaps["redis+cluster://192.168.1.6:6379"] = cluster.start().url
        reader.follow("--shards 3", **TOY_NETWORK, data_dir="elsewhere")
        with Client(cluster.url, timeout=60) as fleet:
            wait_until(lambda: len(fleet.info("tablut").shards) == 3)
        reader.follow(window=0, data_dir="elsewhere")


def network(board, actions):
    class Network(Scale):
        inputs = {"board": TensorSpec("uint8", board)}
        outputs = {
            "policy": TensorSpec("float32", (actions,)),
            "value": TensorSpec("float32", (1,)),
        }

        def predict(self, batch):
            row = batch["board"].reshape(len(batch["board"]), -1)[:, :1].astype("float32")
            return {"policy": row.repeat(actions, axis=1), "value": row}

    return Network


def test_the_client_examples_print_what_they_say(reader, serve):
    serve("tictactoe", network((2, 3, 3), 9))
    serve("tablut", network((4, 9, 9), 2592))
    for page in ("README.md", "docs/client.md"):
        reader.open(page, kinds="python").follow()

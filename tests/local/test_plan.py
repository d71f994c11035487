from dataclasses import replace
from unittest.mock import Mock

import pytest
import typer

import cli
from broker import BadRequest, TensorSpec
from broker.registry.catalog import Catalog, Manifest, Version
from broker.wire.signature import Signature
from workers.local import fleet as local
from workers.local.plan import FleetPlan, share_cores
from workers.options.roles import UpOptions

COMMANDS = typer.main.get_group(cli.app).commands


def parse(command, *words):
    return COMMANDS[command].make_context(command, list(words)).params


def plan(words):
    return FleetPlan(UpOptions(**parse("up", *words.split())))


def understood(program):
    """The options as the role's own command reads them."""
    return parse(*program.command[program.command.index("cli") + 1 :])


def catalog(kind="residual", output="policy", game=None):
    spec = TensorSpec("float32", (1,) if output == "score" else (9,))
    manifest = Manifest(Signature({"board": spec}, {output: spec}), {"kind": kind}, game)
    return Catalog(manifest.signature).adding(Version(0, "00", manifest, 0, 0))


def test_every_option_reaches_a_role_that_knows_it():
    given = plan(
        "--model a=reversi --blocks 2 --filters 8 --runtime litert --device cpu --threads 3 "
        "--mixed-precision --max-batch 5 --max-wait-ms 0 --max-backlog 6 --max-episode-backlog 7 "
        "--max-message-mb 8 --algorithm reinforce --episodes-per-round 9 --batch-size 10 "
        "--learning-rate 0.5 --reuse 2 --steps 11 --from 0 --trainer-threads 4 --selfplay "
        "--actors 2 --simulations 12 --games-at-once 13 --no-gate --threshold 0.6 --gate-games 14 "
        "--gateway --gateway-port 0"
    )
    [spec] = given.specs
    worker, trainer = understood(given.worker()), understood(given.trainer(spec, catalog()))
    actor, _, arena = map(understood, given.players(spec, catalog()))
    assert worker.items() >= {"threads": 3, "max_wait_ms": 0, "mixed_precision": True}.items()
    assert trainer.items() >= {"model": "a=reversi", "threads": 4, "blocks": 2, "steps": 11}.items()
    assert actor.items() >= {"model": "a", "simulations": 12, "games": None}.items()
    assert arena.items() >= {"gate": False, "threshold": 0.6, "games": 14}.items()
    assert understood(given.gateway())["port"] == given.gateway_port > 0


def test_the_gateway_is_given_only_the_users_own_game():
    given = plan("--model tablut --model four --game four.py:Four --gateway --gateway-port 0")
    assert list(understood(given.gateway())["game"]) == ["four.py:Four"]


def test_the_log_options_reach_every_role_and_the_metrics_port_none():
    given = plan("--model tablut --log-format json --log-level error --metrics-port 9")
    wanted = {"LOG_FORMAT": "json", "LOG_LEVEL": "error", "METRICS_PORT": ""}
    assert {name: given.environment("url")[f"PLYFLEET_{name}"] for name in wanted} == wanted


def test_no_two_roles_are_given_one_port(monkeypatch, tmp_path):
    given, supervisor = plan("--model tablut --gateway --gateway-port 0 --metrics-port 0"), Mock()
    given.options = replace(given.options, data_dir=tmp_path)
    offered = iter([given.gateway_port, 1, 1, 2])
    monkeypatch.setattr(local, "choose_port", lambda _: next(offered))
    fleet = local.LocalFleet(given, Mock(), supervisor, Mock(), Mock())
    fleet._start(given.worker())
    fleet._start(given.gateway())
    started = [call.args[0].environment for call in supervisor.start.call_args_list]
    assert [environment["PLYFLEET_METRICS_PORT"] for environment in started] == ["1", "2"]


def test_an_option_left_out_keeps_its_role_s_default():
    given = plan("--model tablut --selfplay")
    actor, *_ = given.players(given.specs[0], catalog())
    assert understood(actor) == parse("selfplay", "--model=tablut", "--game=tablut")


@pytest.mark.parametrize(
    ("words", "registered", "trained"),
    [
        ("--model a=a.keras", catalog("keras"), True),
        ("--model a=a.keras --no-trainer", catalog("keras"), False),
        ("--model a=a.keras", catalog("keras", "score"), False),
        ("--model a=a.keras --algorithm my.py:Loss", catalog("keras", "score"), True),
        ("--model a=a.onnx", catalog("onnx"), False),
        ("--model a=my.py:Model", catalog("class"), False),
    ],
)
def test_only_what_can_be_trained_gets_a_trainer(words, registered, trained):
    given = plan(words)
    assert (given.trainer(given.specs[0], registered) is not None) == trained


def test_among_several_models_only_those_with_a_game_play():
    given = plan("--model tablut --model a=a.onnx --selfplay --actors 1")
    names = [player.name for spec in given.specs for player in given.players(spec, catalog())]
    assert names == ["tablut actor", "tablut arena"]


def test_among_several_models_only_those_that_fit_the_game_play():
    given = plan("--model a=a.onnx --model b=b.py:B --game tictactoe --selfplay --actors 1")
    board, policy, value = (TensorSpec("float32", shape) for shape in ((2, 3, 3), (9,), (1,)))
    fitting = Signature({"board": board}, {"policy": policy, "value": value})
    catalogs = (replace(catalog("onnx"), signature=fitting), catalog("class"))
    roles = (given.players(*model) for model in zip(given.specs, catalogs, strict=True))
    assert [[role.name for role in own] for own in roles] == [["a actor", "a arena"], []]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--actors 2", "--actors needs --selfplay"),
        ("--selfplay --no-arena --gate", "--gate needs the arena"),
        ("--gateway-port 0", "--gateway-port needs --gateway"),
        ("--redis unix:///none --port 0", "--port is for the private server"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(words, complaint):
    with pytest.raises(BadRequest, match=complaint):
        plan(f"--model tablut {words}")


def test_cores_are_shared_out():
    assert share_cores(1) == share_cores(2) == (1, 1)
    for cores in range(3, 130):
        actors, threads = share_cores(cores)
        assert cores <= actors + 2 * threads <= cores + 1

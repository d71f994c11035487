"""benchmarks/openspiel, on a run that has learnt nothing."""

import json
import sys
from dataclasses import replace

from benchmarks.openspiel.__main__ import main
from broker.registry.store import Registry
from workers.games import load_game
from workers.models.resnet.residual import Residual
from workers.runs.folder import ModelFolder


def test_a_run_of_three_sides_with_dice_meets_the_bot(transport, tmp_path, monkeypatch, capsys):
    game, registry = load_game("openspiel:pig(players=3,winscore=12)"), Registry(transport, "m")
    network = replace(Residual.for_game(game), blocks=1, filters=8)
    registry.publish(network.manifest(game.name), network.seed(0))
    ModelFolder(tmp_path, "m").mirror(registry)
    options = f"--data-dir {tmp_path} --out {tmp_path}/out --games 12 --simulations 8"
    monkeypatch.setattr(sys, "argv", ["openspiel", game.name, *options.split()])
    main()
    (result,) = json.loads((tmp_path / "out" / "results.json").read_text())
    assert [sum(own.values()) for own in result["by_side"].values()] == [2] * 6
    assert result["low"] < result["score"] < result["high"]
    assert "against OpenSpiel's MCTS" in capsys.readouterr().out

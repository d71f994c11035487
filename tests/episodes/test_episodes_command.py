"""`plyfleet episodes`, run in this process."""

import gzip
import json
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from broker import BadRequest, Episode, Sparse, TensorSpec
from broker.registry.store import Registry
from broker.wire.episodes import decode_episode, encode_episode
from broker.wire.signature import Signature
from cli import app
from tests.support.games import NimForThree, Pig
from tests.support.needs import reference_data
from workers import Trainer
from workers.episode_json import from_document, to_document
from workers.games import load_game
from workers.games.outcomes import payoffs, roll
from workers.games.records import Record
from workers.models.resnet.residual import Residual
from workers.runs.rules import marked_id
from workers.training.replay import ReplaySnapshot

WON = {"moves": ["a1", "a2", "b1", "b2", "c1"], "outcome": 1}
RESIGNED = {"moves": ["b2", "a1", "c3"], "result": "draw"}
STEP = {"observations": [[1, 2, 3, 4.1]], "actions": [2], "returns": [0.3]}


@pytest.fixture
def episodes(server, tmp_path, monkeypatch):
    """Gives what was printed, or for a failure, why."""
    monkeypatch.chdir(tmp_path)

    def run(words, model="tictactoe", folder="data", status=0):
        command = ["episodes", "--model", model, "--data-dir", folder, *words.split()]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output if status else result.stdout

    return run


@pytest.fixture
def save(tmp_path):
    def write(*documents, name="in.jsonl"):
        lines = (d if isinstance(d, str) else json.dumps(d) for d in documents)
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))

    return write


def stored(folder):
    with closing(ReplaySnapshot(folder / "replay.sqlite3")) as replay:
        return list(replay.bodies(replay.count))


def register(transport, model, game, **stored_settings):
    network, registry = Residual.for_game(load_game(game)), Registry(transport, model)
    registry.register(network.manifest(game), network.seed(0), "test")
    registry.set(lambda _: stored_settings)


def random_record(game, seed):
    rng = np.random.default_rng(seed)
    state, moves = roll(game, game.initial(), rng)
    for _ in range(game.max_moves):
        if payoffs(game, state):
            break
        action = int(rng.choice(game.legal(state)))
        state, rolled = roll(game, game.play(state, action), rng)
        moves += [action, *rolled]
    return Record.of(game, game.sides, moves), moves


@settings(max_examples=40)
@given(st.sampled_from([(1,), (2,), (2, 2), (2, 1), (5,)]), st.integers(1, 3), st.integers(0, 99))
def test_json_gives_back_the_very_bytes(policy, steps, seed):
    inputs = {"x": TensorSpec("float32", (2,)), "word": TensorSpec("str")}
    signature = Signature(inputs, {"policy": TensorSpec("float32", policy)})
    rng, size = np.random.default_rng(seed), int(np.prod(policy))
    width = min(size, 1 + seed % 2)
    indices = np.concatenate([rng.permutation(size)[:width] for _ in range(steps)])
    offsets = np.arange(steps + 1) * width
    episode = Episode(
        {"x": rng.normal(size=(steps, 2)).astype("f4"), "word": ["né\n"] * steps},
        indices[::width],
        rng.normal(size=steps),
        Sparse(offsets, indices, rng.random(len(indices)) + 0.01),
        Sparse(offsets, indices),
        extras={
            "seed": np.uint64(2**64 - 1),
            "half": rng.random(steps).astype("f2"),
            "fine": rng.random((steps, 2)),
            "done": np.zeros(steps, bool),
        },
    )
    body = encode_episode("id", episode, signature)
    document = json.loads(json.dumps(to_document(decode_episode(body, signature, 9999), signature)))
    assert encode_episode("id", from_document(document, signature), signature) == body


@pytest.mark.parametrize("game", [Pig(), NimForThree()], ids=lambda game: game.name)
def test_records_with_dice_or_three_sides_import_and_show(game, episodes, save, tmp_path):
    record, moves = random_record(game, 1)
    save(record.to_json())
    assert "give --game" in episodes("--import in.jsonl", "own", status=1)
    episodes(f"--import in.jsonl --game tests.support.games:{type(game).__name__}", "own")
    document = json.loads(episodes("--export -", "own"))
    extras, shown = document["extras"], episodes("--show 1", "own")
    assert extras["moves"] == moves
    assert [moves[ply] for ply in extras["plies"]] == document["actions"]
    assert shown.count("chance: ") == len(moves) - len(document["actions"])
    assert "outcome: " in shown
    if len(game.sides) == 3:
        assert [document["returns"][0], *extras["other_returns"][0]] == pytest.approx(
            record.outcome
        )
    assert "fingerprint" in episodes("--import in.jsonl --game tictactoe", "own", status=1)


def test_an_export_starts_a_run_of_another_name_whose_trainer_gets_it(
    episodes, save, transport, tmp_path
):
    save(WON, RESIGNED, WON)
    assert "2 episodes of 8 positions, and passed over 1" in episodes("--import in.jsonl")
    assert "imported 0 episodes" in episodes("--import in.jsonl")
    assert "tictactoe: 2 episodes of 8 positions" in episodes("")
    shown = episodes("--show 2")
    assert "5. x: c1 (return 1)" in shown
    assert shown.index("outcome: x 1, o -1") < shown.index("it stops here")
    assert "outcome" not in episodes("--show 1")

    episodes("--export out.jsonl.gz")
    episodes("--import out.jsonl.gz", "other", "new")
    assert stored(tmp_path / "new/other") == stored(tmp_path / "data/tictactoe")
    register(transport, "other", "tictactoe")
    with Trainer("other", data_dir="new") as trainer:
        rounds = trainer.rounds(episodes=2)
        first = next(rounds)
        assert [e.returns.tolist() for e in first.episodes] == [[1, -1, 1, -1, 1], [0, 0, 0]]
        assert next(iter(first.batches(4))).policies.sum() == 4

        save(*({"moves": [square], "outcome": 1} for square in ("a1", "b1")))
        assert "on their way" in episodes("--import in.jsonl", "other", "new")
        assert len(episodes("--export -", "other", "new").splitlines()) == 4
        assert "give its --data-dir" in episodes("--export x.jsonl", "other", status=1)
        assert len(next(rounds).episodes) == 2


def test_files_as_people_save_them_give_the_same_episodes(episodes, tmp_path):
    text = f"\r\n{json.dumps(WON)}\r\n\r\n\ufeff{json.dumps(RESIGNED)}"
    forms = [text.encode("utf-8-sig"), text.encode("utf-16"), gzip.compress(text.encode())]
    for number, content in enumerate(forms):
        (tmp_path / "in.jsonl").write_bytes(content)
        assert f"imported {0 if number else 2} episodes" in episodes("--import in.jsonl")
    (tmp_path / "in.jsonl").write_bytes(forms[-1][:-12])
    assert "nothing was imported" in episodes("--import in.jsonl", status=1)


def test_a_broken_file_names_its_line_and_changes_nothing(episodes, save, tmp_path):
    board = {"observations": np.zeros((1, 2, 3, 3), int).tolist(), "actions": [0], "returns": [0]}
    for line, cause in [
        ('{"moves": ["a1"', "expected a whole JSON object"),
        ([1], "expected an object"),
        ({"plays": []}, "expected a game's `moves`"),
        ({"moves": ["a1", "a1"]}, "move 2: a1 is taken"),
        ({"moves": ["a1"]}, "the game is not over"),
        ({"moves": [], "outcome": 0}, "no side has made a move"),
        (WON | {"outcome": -1}, "its moves lead to 1"),
        (WON | {"outcome": "won"}, "outcome: expected"),
        (WON | {"game": "reversi"}, "game: expected 'tictactoe'"),
        (STEP, "observations.board"),
        (board | {"actions": [9]}, "actions"),
        (board | {"id": "a b"}, "id: expected"),
        (board | {"id": marked_id("0" * 16, True)}, "fingerprint 0000"),
    ]:
        save(WON, "", line)
        said = episodes("--import in.jsonl", status=1)
        assert "in.jsonl: line 3: " in said
        assert cause in said
    assert "no such file" in episodes("--import none.jsonl", status=1)
    assert not (tmp_path / "data").exists()
    assert "there is no run" in episodes("--export in.jsonl", status=1)


def test_a_model_with_no_game_and_no_trainer(episodes, save, serve, fleet, tmp_path):
    serve(given={"max_episode_backlog": 3})
    save("good", name="out.jsonl")
    assert "has no episodes" in episodes("--export out.jsonl", "scale", status=1)
    assert (tmp_path / "out.jsonl").read_text() == "good\n"
    save(*(STEP | {"version": n} for n in range(4)))
    assert "room for 3 of the file's 4" in episodes("--import in.jsonl", "scale", status=1)
    assert fleet.info("scale").episode_backlog == 0
    save(STEP)
    for _ in range(2):
        episodes("--import in.jsonl", "scale")
    assert "x: [1.  2.  3.  4.1]\nstep 1: action 2 (return 0.3)" in episodes("--show 5", "scale")
    assert "wrote 1 episodes" in episodes("--export out.jsonl", "scale")
    episodes("--import out.jsonl", "unborn")
    assert episodes("--export -", "unborn") == (tmp_path / "out.jsonl").read_text()


def test_steps_without_their_game_s_moves_are_shown_as_planes(episodes, save):
    save(WON)
    episodes("--import in.jsonl")
    whole = json.loads(episodes("--export -")) | {"id": "whole", "extras": None}
    steps = {name: whole[name][2:] for name in ("actions", "returns", "legal")}
    save(whole, steps | {"observations": whole["observations"]["board"][2:]})
    episodes("--import in.jsonl")
    shown = episodes("--show 2")
    assert "5. x: c1" in shown
    assert " 1 1 . .\n 2 2 . .\n 3 . . .\nstep 1: b1" in shown


def test_what_the_trainer_would_drop_is_refused(episodes, save, transport, tmp_path, monkeypatch):
    save(WON, RESIGNED)
    monkeypatch.setattr("workers.training.replay.ReplayLimits.positions", 2)
    episodes("--import in.jsonl")
    assert len(stored(tmp_path / "data/tictactoe")) == 2

    register(transport, "small", "tictactoe", replay_positions=6, search=False)
    assert "PLYFLEET_REPLAY_POSITIONS=8" in episodes("--import in.jsonl", "small", status=1)
    episode = json.loads(episodes("--export -").splitlines()[0])
    save(episode | {"id": marked_id(episode["id"].split("-")[1], searched=True)})
    assert "played with search" in episodes("--import in.jsonl", "small", status=1)


def test_a_trainer_says_so_if_the_import_was_for_other_inputs(episodes, save, serve):
    save(WON)
    episodes("--import in.jsonl --game tictactoe", "scale")
    serve()
    with pytest.raises(BadRequest, match="import them again"), Trainer("scale", data_dir="data"):
        pass


def test_the_tournament_s_games_import_as_they_are(episodes):
    file = reference_data() / "tablut-tournament-games.jsonl"
    games = {tuple(json.loads(line)["moves"]) for line in file.read_text().splitlines()}
    said = episodes(f"--import {file}", "tablut")
    assert f"imported {len(games)} episodes of {sum(map(len, games)):,} positions" in said

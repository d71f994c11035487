"""Trained weights, their graph and their game give way only to a command that says so."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker import BadRequest
from broker.queues.episodes import dead_letters
from broker.registry.editing import Editor
from tests.runs.pile import MISERE, PILE, RENAMED, Flat
from tests.support.serving import Scale, manifest_of
from tests.training.rig import MODEL, push, save_tiny_network, scripted, stored_ids
from workers.games import load_game
from workers.games.fingerprint import fingerprint
from workers.models.formats.files import read_model_file
from workers.models.resnet.residual import Residual
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec
from workers.runs.rules import join_game, marked_id
from workers.runs.settings import store
from workers.selfplay.actor import Actor
from workers.selfplay.pool import ActorSettings


def train(running, fleet):
    running.settle()
    push(fleet)
    return running.settle()


def test_a_trial_a_rebuilt_file_and_another_graph_leave_training_where_it_was(
    rig, fleet, registry, tmp_path, command, caplog
):
    file = save_tiny_network(tmp_path / "net.keras")
    running = rig(file, steps=1)
    first = train(running, fleet)

    save_tiny_network(file, hidden=4)
    command(f"publish --model {MODEL} {file} --label trial --data-dir data")
    second = train(running, fleet)
    assert (second.number, running.checkpoint.parent[0]) == (3, first.number)
    assert registry.catalog().labels == {"current": 3, "previous": 1, "latest": 3, "trial": 2}

    assert rig(save_tiny_network(file, hidden=5)).settle() == second
    assert f"using version 3, not {file}, because the model has been trained" in caplog.text
    file.unlink()
    command(f"export --model {MODEL} --version trial out.keras --data-dir data")
    assert registry.catalog().resolve("trial").holds(read_model_file("out.keras")[1])

    started = rig(start_from=str(save_tiny_network(file, hidden=6))).settle()
    assert registry.catalog().resolve() == started
    assert started.holds(read_model_file(file)[1])


def test_weights_that_were_trained_elsewhere_and_published_outrank_a_rebuilt_file(
    rig, registry, tmp_path, command
):
    rig().settle()
    command(f"publish --model {MODEL} {save_tiny_network(tmp_path / 'a.keras', 4)} --data-dir data")
    published = registry.catalog().latest
    running = rig(save_tiny_network(tmp_path / "rebuilt.keras", 5))
    assert (running.settle(), running.checkpoint.digest) == (published, published.digest)


def test_another_size_on_a_worker_changes_nothing(registry, caplog):
    network = Residual.for_game(load_game(MODEL))
    trained = registry.publish(network.manifest(MODEL), network.seed(1), notes={"steps": 5})
    source = open_source(ModelSpec(MODEL, filters=8))
    assert source.register(registry) == trained
    source.claim.explain(trained, trained.resolve())
    source.close()
    assert "--filters 16), not --filters 8, because the model has been trained" in caplog.text


def test_other_rules_are_refused_until_from_sets_the_replay_aside(rig, fleet, registry, tmp_path):
    trained, data = train(rig(game=PILE, steps=1), fleet), tmp_path / "data"
    assert rig(game=RENAMED).settle() == trained
    with pytest.raises(BadRequest, match=r"behaves otherwise.*--from current"):
        join_game(registry, load_game(MISERE))
    with pytest.raises(BadRequest, match="behaves otherwise"):
        rig(game=MISERE)
    assert len(stored_ids(data)) == 4

    old, new = (fingerprint(load_game(game)) for game in (PILE, MISERE))
    fleet.push_episode(MODEL, scripted(), id=marked_id(old, True))
    started = rig(game=MISERE, start_from="current").settle()
    assert (started.digest, started.notes["settings"]["rules"]) == (trained.digest, [old, new])
    (aside,) = data.glob("_removed/*")
    assert (len(stored_ids(aside)), stored_ids(data)) == (4, [])
    assert old in dead_letters(registry.transport, MODEL).newest[0].reason

    push(fleet, 1)
    assert rig(game=MISERE, start_from="current").settle() == started
    assert len(stored_ids(data)) == 1


def test_a_running_actor_stops_when_the_rules_change(serve, fleet, registry):
    serve(MODEL, lambda _: Flat())
    join_game(registry, game := load_game(PILE))
    actor = Actor(fleet, fleet.info(MODEL), game, ActorSettings(), threading.Event())
    join_game(registry, load_game(MISERE))  # nothing was learnt, and nobody is seen to play
    with pytest.raises(BadRequest, match="behaves otherwise"):
        actor.run()


def test_games_that_were_searched_on_a_guess_never_reach_reinforce(rig, fleet, registry, tmp_path):
    running = rig(algorithm="reinforce", game=PILE)
    running.settle()
    ids = [marked_id(fleet.info(MODEL).rules, searched) for searched in (True, False)]
    for id in ids:
        fleet.push_episode(MODEL, scripted(), id=id)
    running.collect()
    assert stored_ids(tmp_path / "data") == ids[1:]
    assert "played with search" in dead_letters(registry.transport, MODEL).newest[0].reason


class InMemory(Editor):
    model, held = "m", None

    def find(self):
        return self.held

    def _existing(self, catalog):
        return catalog

    def _update(self, change, weights=b"", lease=None, seed=False):
        self.held = change(self.held).pruned()
        return self.held


@given(st.lists(st.tuples(st.sampled_from("sSltp"), st.integers(0, 5)), max_size=60))
def test_whatever_starts_or_is_tried_the_last_trained_version_is_served(moves):
    run, manifest = InMemory(), manifest_of(Scale)
    run.register(manifest, b"0", "0")
    served = run.publish(manifest, b"trained", notes={"steps": 1}).resolve()
    for step, (move, n) in enumerate(moves, 2):
        if move in "sS":
            run.register(manifest, b"%d" % n, str(n), over="" if move == "S" else None)
        elif move == "l":
            run.publish(manifest, b"%d" % n, label=f"trial{n}")
        elif move == "p":
            store(run, {"seed": n})
        else:
            served = run.publish(manifest, b"step %d" % step, notes={"steps": step}).latest
        assert run.catalog().resolve() == run.catalog().line[0] == served

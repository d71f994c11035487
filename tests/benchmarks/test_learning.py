"""The parts of benchmarks/learning on which its figures rest."""

from benchmarks.learning import records
from benchmarks.learning.targets import play_every_line
from broker.registry.presence import Heartbeat
from broker.registry.store import Registry
from tests.support.serving import Scale, manifest_of
from workers.games import load_game
from workers.players.players import find_anchor


def test_every_line_of_play_finds_the_flaw_of_a_shallow_player():
    game = load_game("tictactoe")
    perfect = play_every_line(game, find_anchor("alphabeta:9"))
    assert perfect.total.losses == 0
    assert perfect.by_seating[1].games > perfect.by_seating[0].games > 8 * 6
    assert play_every_line(game, find_anchor("alphabeta:2")).total.losses > 0


def test_no_version_is_credited_before_it_was_current(transport, tmp_path, monkeypatch):
    registry = Registry(transport, "m")
    (tmp_path / "snapshots").mkdir()
    recorder = records._Recorder(transport, "m", 12, tmp_path)
    for minute in range(13):
        monkeypatch.setattr(records._Recorder, "minutes", minute + 0.01)
        registry.publish(manifest_of(Scale()), b"%d" % minute)
        Heartbeat(transport, "m", "selfplay", lambda: {"games": 5, "positions": 40}).beat()
        recorder.look()
    recorder.save_snapshot()
    snapshots = records.read_snapshots(tmp_path)
    assert [(s.minutes, s.version.number) for s in snapshots[-3:]] == [(6, 5), (9, 8), (12, 11)]
    assert all(s.version.holds(s.path.read_bytes()) for s in snapshots)
    assert records.read_progress(tmp_path)[-1]["games"] == 13 * 5

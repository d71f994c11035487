from itertools import pairwise

from broker.registry.directory import Directory
from broker.registry.store import Registry
from tests.support.serving import Scale, manifest_of
from workers.report import losses
from workers.report.losses import post_losses, read_losses


def train(transport, steps):
    registry, directory = Registry(transport, "scale"), Directory(transport)
    catalog = registry.register(manifest_of(Scale()), b"1", "test")
    for step in steps:
        notes = {"steps": step, "losses": {"value": 1 / step}}
        catalog = registry.publish(manifest_of(Scale()), b"1.%d" % step, notes=notes)
        post_losses(directory, "scale", catalog)
    return directory, catalog


def test_the_curve_outlives_pruning_and_stays_bounded_and_even(transport, monkeypatch):
    monkeypatch.setattr(losses, "_MAX_POINTS", 20)
    directory, catalog = train(transport, range(1, 101))
    assert 1 not in catalog.versions
    steps = [point["steps"] for point in directory.report("scale", "losses")["points"]]
    assert (len(steps), steps[0], steps[-1]) == (20, 1, 100)
    assert max(later - earlier for earlier, later in pairwise(steps)) <= 10
    assert read_losses(directory, "scale", catalog)[1] == {"value": 1}


def test_a_damaged_or_lost_history_gives_way_to_the_versions(transport):
    directory, catalog = train(transport, [2, 4])
    lost = {"steps": 50, "losses": {"value": 9}}
    for report in (None, [], {"points": 3}, {"points": [7, {"steps": "x"}, lost]}):
        directory.post("scale", "losses", report)
        assert read_losses(directory, "scale", catalog) == {2: {"value": 0.5}, 4: {"value": 0.25}}

import json
from dataclasses import replace

from broker import ModelError
from broker.queues.episodes import EpisodeQueue
from broker.registry.directory import Directory
from broker.registry.lease import Lease
from broker.registry.presence import Heartbeat
from broker.registry.store import Registry
from tests.support.servers import on_both_servers
from tests.support.serving import FactorySource, Scale, manifest_of
from tests.support.waiting import wait_until
from workers.report.observer import Observer

SCORE = {"white": {"wins": 5, "draws": 0, "losses": 1}}
RATING = {"player": "0", "version": 0, "elo": 70, "low": 20, "high": 120, "games": 6}


def problems(transport):
    return "\n".join(Observer(transport, window=0).look("scale").problems)


def register(transport):
    return Registry(transport, "scale").register(manifest_of(Scale()), b"1", "test")


@on_both_servers
def test_status_shows_a_serving_fleet(serve, fleet, transport, plyfleet):
    serve()
    fleet.predict("scale", [[1, 2, 3, 4]] * 5)
    ratings = {"sides": ["white"], "ratings": [{**RATING, "by_side": SCORE}]}
    Directory(transport).post("scale", "ratings", ratings)
    wait_until(lambda: any(w.stats["rows"] for w in fleet.models()["scale"].workers))

    page = plyfleet.run("status", "--window", 0).stdout
    for text in ("current 0", "1 on version 0", "70 (20 to 120)", "5-0-1"):
        assert text in page
    answer = json.loads(plyfleet.run("status", "--json", "--model", "scale", "--window", 0).stdout)
    status = answer["models"]["scale"]
    assert status["processes"][0]["stats"]["rows"] == 5
    assert (status["problems"], status["ratings"][0]["by_side"]) == ([], SCORE)


def test_status_of_nothing_of_a_stranger_and_of_a_dead_server(server, transport, plyfleet):
    assert "no model is registered" in plyfleet.run("status").stdout
    register(transport)
    unknown = plyfleet.run("status", "--model", "scal", check=False)
    assert (unknown.returncode, "known: scale" in unknown.stderr) == (1, True)
    server.kill()
    dead = plyfleet.run("status", check=False)
    assert (dead.returncode, dead.stderr.count("\n")) == (1, 1)
    assert server.url in dead.stderr


def test_status_names_what_is_wrong_and_still_exits_0(transport, plyfleet):
    def post(role, **stats):
        return Heartbeat(transport, "scale", role, lambda: stats)

    register(transport)
    assert "no worker is serving it" in plyfleet.run("status").stdout
    with (
        post("worker", state="serving", version=0),
        post("worker", state="serving", version=1),
        post("trainer", state="training", untrained=900, episodes_per_round=200),
    ):
        wait_until(lambda: len(Directory(transport).members("scale")) == 3)
        page = plyfleet.run("status", "--window", 0.1).stdout
    assert "workers serve different versions" in page
    assert "the trainer is behind: 900 episodes" in page


def test_a_model_that_cannot_load_is_named_with_its_cause(serve, transport):
    class Broken(Scale):
        def setup(self):
            raise ModelError("out of memory")

    serve([FactorySource("scale", Broken), FactorySource("other", Scale)])
    assert "failed to load" in wait_until(lambda: "memory" in (p := problems(transport)) and p)


def test_a_rollback_of_code_is_reported_until_it_is_promoted(serve, transport):
    class Old(FactorySource):
        def can_load(self, version):
            return version.number == 0

    serve([Old("scale", Scale)])
    registry = Registry(transport, "scale")
    registry.publish(replace(manifest_of(Scale()), architecture={"kind": "newer"}), b"")
    wait_until(lambda: "no worker serves current, version 1" in problems(transport))
    registry.promote("previous")
    assert problems(transport) == ""


def test_dead_letters_and_an_evicting_server_are_reported(server, transport):
    register(transport)
    server.redis.config_set("maxmemory-policy", "allkeys-lru")
    server.redis.xadd(transport.keys("scale").episodes, {"body": b"garbage"})
    lease = Lease(transport, "scale")
    assert lease.acquire()
    queue = EpisodeQueue(transport, "scale", lease)
    queue.refuse(queue.read(1, 0)[0], "it is not msgpack")
    lease.release()
    assert "it is not msgpack (1)" in problems(transport)
    assert "allkeys-lru" in problems(transport)


def test_two_digests_under_one_number_are_reported(transport):
    registry = Registry(transport, "scale")
    register(transport)
    ours = registry.publish(manifest_of(Scale()), b"2")
    other = replace(ours.latest, digest="f" * 64)
    registry.restore(replace(ours, versions={**ours.versions, 1: other}), lambda _: None)
    assert "version 1 has meant two digests" in problems(transport)


def test_a_damaged_part_hides_nothing_else(server, transport):
    register(transport)
    server.redis.hset(transport.keys("scale").reports, "ratings", '{"ratings": [{}]}')
    server.redis.set(transport.keys("scale").catalog, "{")
    for sentence in ("ratings cannot be read", "catalog cannot be read", "no worker"):
        assert sentence in problems(transport)

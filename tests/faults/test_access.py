"""Passwords, TLS, Unix sockets, and the users that docs/redis.md describes."""

import re
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
import redis

from broker import Client, FleetError, Unavailable
from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.support.certificates import Certificate
from tests.support.doubler import episode, start_worker
from tests.support.servers import Server, free_port
from tests.support.serving import Scale, manifest_of
from tests.support.topologies import Cluster
from tests.support.traffic import WAYS, Caller
from tests.support.waiting import wait_until

SECRET = "hunter2"
ODD_PASSWORD = f"{SECRET} :/?#[]@%41,&=+é\"'\\"
DOCUMENTED_USERS = re.findall(
    r"```\n(ACL SETUSER .*?)```", (Path(__file__).parents[2] / "docs/redis.md").read_text(), re.S
)
COMMANDS = [
    "worker --model tictactoe",
    "trainer --model tictactoe",
    "selfplay --model tictactoe",
    "arena --model tictactoe",
    "gateway --port 0",
    "status",
    "versions --model tictactoe",
    "promote --model tictactoe 0",
    "publish --model tictactoe net.keras",
    "export --model tictactoe net.tflite",
    "remove --model tictactoe",
    "bench --model tictactoe",
    "match --model tictactoe current random",
    "play --model tictactoe",
    "predict --model tictactoe",
    "up --model tictactoe",
]


def with_login(url, login):
    return url.replace("://", f"://{login}@")


def call_each_way(url, rows=1):
    for way in WAYS:
        with Caller(url, way) as caller:
            caller.call(rows)


def add_documented_users(server):
    for command in DOCUMENTED_USERS:
        server.redis.execute_command(*command.split())
    server.redis.execute_command("ACL", "SETUSER", "default", "resetpass", ">admin")


@pytest.mark.parametrize(
    ("login", "said"),
    [
        (f":{SECRET}", "refused the user name or password"),
        (f"nobody:{SECRET}", "refused the user name or password"),
        (SECRET, "refused the user name or password"),
        ("", "wants a password"),
        (f":{SECRET}/{SECRET}", "percent-encode"),
        (f":{SECRET}#{SECRET}", "percent-encode"),
    ],
)
def test_a_wrong_password_fails_a_call_at_once_and_is_never_shown(server, login, said):
    def attempt(way):
        with Caller(url, way or "predict", timeout=3600) as caller:
            assert SECRET not in repr(caller.client)
            return caller.call() if way else caller.client.push_episode("double", episode())

    server.restart_with_password("right")
    url = with_login(server.url, login) if login else server.url
    for way in (*WAYS, None):
        with pytest.raises(FleetError, match=said) as raised:
            attempt(way)
        assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_a_wrong_password_ends_every_command(server, plyfleet):
    def run(command):
        url = with_login(server.url, f":{SECRET}")
        return plyfleet.run(*command.split(), "--redis", url, check=False, input="")

    server.restart_with_password("right")
    with ThreadPoolExecutor(2) as pool:
        results = dict(zip(COMMANDS, pool.map(run, COMMANDS), strict=True))
    for command, result in results.items():
        said = f"{command}: {result.stdout}{result.stderr}"
        assert result.returncode == 1, said
        assert result.stderr.endswith("refused the user name or password\n"), said
        assert SECRET not in said
        assert "Traceback" not in said


@pytest.mark.parametrize(
    ("password", "written"),
    [(ODD_PASSWORD, quote(ODD_PASSWORD, safe="")), (f"{SECRET}@:[,]é &=", f"{SECRET}@:[,]é &=")],
    ids=["encoded", "as it is"],
)
def test_a_password_may_hold_any_character(server, plyfleet, password, written):
    server.redis.config_set("requirepass", password)
    url = with_login(f"{server.url}/3", f":{written}")
    worker = start_worker(plyfleet, url)
    call_each_way(url)
    assert list(server.redis.info("keyspace")) == ["db3"]
    server.kill()
    assert SECRET not in worker.wait_for("trying again").log


def test_a_unix_socket_with_a_user(tmp_path_factory, plyfleet):
    folder = tmp_path_factory.mktemp("unix")  # a socket's path must be short
    with Server(folder, "--unixsocket", folder / "s") as server:
        add_documented_users(server)
        start_worker(plyfleet, f"unix://fleet:FLEET_PASSWORD@{folder}/s?db=2")
        call_each_way(f"unix://game:GAME_PASSWORD@{folder}/s?db=2", rows=20_000)


def test_tls_with_a_client_certificate(tmp_path, plyfleet):
    certificate, port = Certificate(tmp_path, "IP:127.0.0.1"), free_port()
    bare = f"rediss://127.0.0.1:{port}"
    url = f"{bare}?{certificate.query}"

    with Server(tmp_path / "redis", "--tls-port", port, *certificate.arguments) as server:
        worker = start_worker(plyfleet, url)
        call_each_way(url, rows=100_000)  # many TLS records, and more than a socket's buffer
        server.restart()
        call_each_way(url)
        for wrong, said in (
            (bare, "CERTIFICATE"),
            (f"{bare}?ssl_ca_certs={certificate.cert}", "CERTIFICATE"),
            (f"redis://127.0.0.1:{port}", "speaks TLS; write rediss"),
            (f"rediss://127.0.0.1:{server.port}", "does not speak TLS"),
        ):
            with Client(wrong, timeout=3600) as fleet, pytest.raises(Unavailable, match=said):
                fleet.predict("double", [1, 1, 1, 1])
        assert worker.stop() == 0


def test_a_mistyped_url_fails_at_once_even_while_the_server_is_away(tmp_path, plyfleet):
    mine, other = (Certificate(tmp_path, "IP:127.0.0.1") for _ in range(2))
    host = f"127.0.0.1:{free_port()}"
    mistakes = {
        f"rediss://{host}?ssl_ca_certs=ca.cert": "ssl_ca_certs=ca.cert .* No such file",
        f"rediss+cluster://{host}?ssl_ca_certs={tmp_path}": "ssl_ca_certs=.* cannot be used",
        f"rediss+sentinel://{host}/fleet?ssl_ca_certs={mine.key}": "ssl_ca_certs=.* no certificate",
        f"rediss://{host}?ssl_ca_path=nowhere": "ssl_ca_path=nowhere .* No such file",
        f"rediss://{host}?ssl_ca_data=words": "ssl_ca_data cannot",
        f"rediss://{host}?ssl_certfile=me.cert": "ssl_certfile=me.cert .* No such file",
        f"rediss://{host}?ssl_certfile={mine.cert}": "with its ssl_keyfile",
        f"rediss://{host}?ssl_keyfile={mine.key}": "with its ssl_keyfile",
        f"rediss://{host}?ssl_certfile={mine.cert}&ssl_keyfile=me.kee": "ssl_keyfile=me.kee",
        f"rediss://{host}?ssl_certfile={mine.cert}&ssl_keyfile={other.key}": "mismatch",
        f"rediss://{host}?ssl_ciphers=none": "ssl_ciphers=none",
        f"rediss://{host}?ssl_min_version=13": "ssl_min_version=13",
        f"rediss://{host}?ssl_cert_reqs=yes": "Requirements",
        f"rediss://{host}?ssl_ca_cert={mine.cert}": "'ssl_ca_cert'",
        f"redis://{host}?{mine.query}": "ssl_ca_certs",
        f"redis://{host}/two": "cannot be read",
    }
    for url, said in mistakes.items():
        for way in WAYS:
            with pytest.raises(FleetError, match=said), Caller(url, way, timeout=3600) as caller:
                caller.call()
    for command in ("worker --model tictactoe", "gateway --port 0"):
        result = plyfleet.run(*command.split(), "--redis", next(iter(mistakes)), check=False)
        assert result.returncode == 1
        assert result.stderr.endswith("ca.cert cannot be used: No such file or directory\n")


def test_a_user_that_may_not_count_replicas_can_still_push(server, worker):
    add_documented_users(server)
    server.redis.execute_command("ACL", "SETUSER", "game", "-info", "-wait")
    with Client(with_login(server.url, "game:GAME_PASSWORD")) as fleet:
        fleet.push_episode("double", episode())
        assert fleet.info("double").episode_backlog == 1


def test_the_documented_users_can_do_their_work(server, plyfleet, collect):
    add_documented_users(server)
    roles = with_login(server.url, "fleet:FLEET_PASSWORD")
    game = with_login(server.url, "game:GAME_PASSWORD")
    worker, store = start_worker(plyfleet, roles), collect(Transport(roles), "double")
    call_each_way(game)
    with Client(game) as fleet:
        assert fleet.predict_all(None, [1, 1, 1, 1], priority="low")["double"]["y"][0] == 2
        assert fleet.models()["double"].workers
        fleet.push_episode("double", episode())
    wait_until(lambda: store.totals.episodes == 1)
    with Transport(roles) as transport:
        Registry(transport, "scale").publish(manifest_of(Scale), b"1")
    plyfleet.run("status", "--window=0", "--redis", roles)
    assert worker.stop() == 0
    assert server.redis.execute_command("ACL", "LOG") == []  # nothing was refused, even silently


def test_the_documented_users_work_on_a_cluster(tmp_path, plyfleet):
    with Cluster(tmp_path) as cluster:
        for node in cluster.start().nodes:
            add_documented_users(node)
        start_worker(plyfleet, with_login(cluster.url, "fleet:FLEET_PASSWORD"))
        call_each_way(with_login(cluster.url, "game:GAME_PASSWORD"))


def test_a_game_client_cannot_publish_promote_or_read_weights(server, transport, plyfleet):
    before = Registry(transport, "scale").publish(manifest_of(Scale), b"1")
    add_documented_users(server)
    game, keys = with_login(server.url, "game:GAME_PASSWORD"), transport.keys("scale")

    with Transport(game) as limited:
        registry = Registry(limited, "scale")
        for attempt in (
            lambda: registry.publish(manifest_of(Scale), b"2"),
            lambda: registry.promote(0, "best"),
            lambda: registry.weights(before.latest),
            registry.remove,
        ):
            with pytest.raises(Unavailable, match="does not allow this user"):
                attempt()
    with redis.Redis.from_url(game, protocol=2, driver_info=None) as plain:
        for command in (
            ("HGETALL", keys.weights(0)),
            ("EVAL", f"return redis.call('HGETALL', '{keys.weights(0)}')", 0),
            ("EVAL", "return redis.call('HSET', KEYS[1], 'labels', '{}')", 1, keys.info),
            ("XRANGE", keys.episodes, "-", "+"),
            ("PUBLISH", keys.bump, ""),
            ("DEL", keys.info),
            ("KEYS", "*"),
        ):
            with pytest.raises(redis.ResponseError, match=r"permission|can't|ACL"):
                plain.execute_command(*command)
    assert Registry(transport, "scale").catalog() == before

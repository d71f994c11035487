import json

import pytest

from broker import BadRequest, Client
from broker.connection.addresses import (
    DEFAULT_URL,
    forget_address,
    parse_address,
    record_address,
    resolve_url,
)


def test_a_client_of_an_up_s_server_gets_its_namespace(tmp_path, monkeypatch):
    def namespace(*given):
        with Client(*given) as client:
            return client.lookup.transport.namespace

    monkeypatch.setenv("PLYFLEET_DATA_DIR", str(tmp_path))
    record_address(tmp_path, url := "redis://:secret@127.0.0.1:1", "mine")
    assert namespace() == namespace(url) == namespace("redis://127.0.0.1:1") == "mine"
    assert namespace("redis://127.0.0.1:2") == namespace(url, "plyfleet") == "plyfleet"
    monkeypatch.setenv("PLYFLEET_NAMESPACE", "told")
    assert (namespace(), namespace(url, "given")) == ("told", "given")


def test_the_url_is_the_argument_else_the_variable_else_a_running_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "plyfleet-data").mkdir()
    assert resolve_url(None) == DEFAULT_URL
    record_address(folder, "redis://recorded")
    assert resolve_url(None) == "redis://recorded"
    assert (folder / "_address.json").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("PLYFLEET_REDIS", "redis://variable")
    assert (resolve_url(None), resolve_url("redis://given")) == (
        "redis://variable",
        "redis://given",
    )
    monkeypatch.delenv("PLYFLEET_REDIS")
    forget_address(folder)
    dead = {"format": 1, "url": "redis://stale", "pid": 2**22 + 1}
    (folder / "_address.json").write_text(json.dumps(dead))
    assert resolve_url(None) == DEFAULT_URL


def test_the_password_of_a_running_up_goes_to_its_own_url_alone(tmp_path, monkeypatch):
    record_address(tmp_path, url := "redis://:secret@recorded:1")
    assert resolve_url(None, tmp_path) == url
    monkeypatch.setenv("PLYFLEET_DATA_DIR", str(tmp_path))
    assert resolve_url(None) == resolve_url("redis://recorded:1") == url
    for other in ("redis://recorded:2", "redis://other:1", "redis://:own@recorded:1"):
        assert resolve_url(other) == other


@pytest.mark.parametrize(
    ("url", "user"),
    [
        ("redis://host:7000/2", None),
        ("rediss://me@host?ssl_ca_certs=ca.crt", "me"),
        ("unix:///run/redis.sock", None),
        ("redis+cluster://me:@a:1,b:2", "me"),
    ],
)
def test_a_password_may_come_unencoded_in_its_own_variable(url, user, monkeypatch):
    password = "a/b?c#d@e:f%41 [é]"
    monkeypatch.setenv("PLYFLEET_REDIS", url)
    monkeypatch.setenv("PLYFLEET_REDIS_PASSWORD", password)
    address = parse_address(resolve_url(None))
    assert (address.options.get("username"), address.options["password"]) == (user, password)
    assert address.where == parse_address(url).where
    assert resolve_url(url) == resolve_url(resolve_url(None)) == resolve_url(None)
    assert resolve_url("redis://another") == "redis://another"
    monkeypatch.setenv("PLYFLEET_REDIS", "redis://:own@host")
    assert resolve_url(None) == "redis://:own@host"


@pytest.mark.parametrize(
    ("url", "where"),
    [
        ("redis://me:s3%2Fcret@host:7000/2", "redis://host:7000/2"),
        ("rediss://host?password=s3/cret", "rediss://host"),
        ("unix://:s3%2Fcret@/run/redis.sock", "unix:///run/redis.sock"),
        ("redis+cluster://:s3%2Fcret@a:1,b:2", "redis+cluster://a:1,b:2"),
        ("redis+sentinel://:s3%2Fcret@a,b/main/1", "redis+sentinel://a,b/main/1"),
    ],
)
def test_an_address_is_shown_without_its_password(url, where):
    address = parse_address(url)
    assert (address.where, address.options["password"]) == (where, "s3/cret")
    assert "cret" not in repr(address)


@pytest.mark.parametrize(
    "url",
    [
        "host:6379",
        "redis://:s3/cret@host",
        "redis://:1#cret@host",
        "redis://me:cret",
        "redis://a,b",
    ],
)
def test_a_url_that_cannot_be_read_is_refused_without_being_quoted(url):
    with pytest.raises(BadRequest, match="cannot be read") as failure:
        parse_address(url)
    assert "cret" not in str(failure.value)

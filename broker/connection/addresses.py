"""Where Redis is: which URL applies, what it means, and how to name it without its secrets."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from redis.connection import parse_url

from broker.wire.errors import BadRequest
from broker.wire.keys import DEFAULT_NAMESPACE

DEFAULT_URL = "redis://127.0.0.1:6379"
DEFAULT_DATA_DIR = Path("plyfleet-data")
_RECORD = "_address.json"
_URL = re.compile(
    r"(?P<scheme>rediss?|unix)(?:\+(?P<kind>cluster|sentinel))?://"
    r"(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]*)(?P<path>[^?#@]*)(?P<query>\?[^#@]*)?",
    re.IGNORECASE,
).fullmatch
_SENTINEL_PORT = 26379

Options = dict[str, Any]
"""What redis-py needs to open one connection."""


@dataclass(frozen=True)
class RedisAddress:
    """kind: "cluster", "sentinel", or "" for one server. seeds: the servers that the URL names.

    options: how to log in to the server that holds the data. where: the URL, safe to show.
    """

    kind: str
    where: str
    service: str
    seeds: list[Options] = field(repr=False)
    options: Options = field(repr=False)


def resolve_url(url: str | None, data_dir: Path | None = None) -> str:
    """A password goes to no server but its own: PLYFLEET_REDIS_PASSWORD to PLYFLEET_REDIS's URL,
    and that of a running `up` to the URL that it printed."""
    configured, recorded = os.environ.get("PLYFLEET_REDIS"), recorded_url(data_dir)
    url = url or configured or recorded or DEFAULT_URL
    if url == configured and (password := os.environ.get("PLYFLEET_REDIS_PASSWORD")):
        return _with_password(url, password)
    return recorded if recorded and url == _where(recorded) else url


def resolve_namespace(namespace: str | None, url: str | None, data_dir: Path | None = None) -> str:
    """With none named, that of the `up` on the folder, if `url` is its server's."""
    if namespace is not None:
        return namespace
    record = _live_record(data_dir)
    is_up = url and "url" in record and _where(url) == _where(record["url"])
    own = record.get("namespace") if is_up else None
    return os.environ.get("PLYFLEET_NAMESPACE") or own or DEFAULT_NAMESPACE


def _where(url: str) -> str:
    return parse_address(url).where


def _with_password(url: str, password: str) -> str:
    match = _URL(url.strip())
    if not match:
        return url  # for `parse_address` to refuse
    user, _, own = (match["login"] or "").removesuffix("@").partition(":")
    login = f"{user}:{own or quote(password, safe='')}"
    return f"{url.strip().partition('://')[0]}://{login}@{match.string[match.start('hosts') :]}"


def parse_address(url: str) -> RedisAddress:
    try:
        return _parse(url.strip())
    except ValueError:  # whose message may quote a part of the password
        raise BadRequest(
            "the Redis URL cannot be read; write redis://[USER:PASSWORD@]HOST:PORT[/DB], or use "
            "rediss://, unix://, redis+cluster://HOSTS or redis+sentinel://HOSTS/SERVICE, and "
            "percent-encode any / ? # or @ in a password"
        ) from None


def _parse(url: str) -> RedisAddress:
    match = _URL(url)
    if not match:
        raise ValueError
    scheme, kind, login, hosts, path, query = match.groups("")
    scheme, kind, service = scheme.lower(), kind.lower(), ""
    where = f"{scheme}{kind and '+'}{kind}://{hosts}{path}"
    login = quote(login, safe=":@%")  # urllib would take a bracket for part of an IPv6 address
    if kind == "sentinel":
        service, _, database = path.removeprefix("/").partition("/")
        path = f"/{database}"
    if (kind == "sentinel" and not service) or ("," in hosts and not kind):
        raise ValueError
    if scheme != "unix" and path.strip("/"):
        int(path.strip("/"))  # redis-py would take any other word for database 0
    if kind and (scheme == "unix" or not all(host.partition(":")[0] for host in hosts.split(","))):
        raise ValueError
    seeds: list[Options] = [
        parse_url(f"{scheme}://{login}{host}{path}{query}")  # type: ignore[no-untyped-call]
        for host in hosts.split(",")
    ]
    options = {name: v for name, v in seeds[0].items() if not name.startswith("sentinel_")}
    if kind == "sentinel":
        seeds = [_for_sentinel(seed) for seed in seeds]
    return RedisAddress(kind, where, unquote(service), seeds, options)


def _for_sentinel(options: Options) -> Options:
    """Sentinels have a login of their own, and no databases."""
    login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    return {"port": _SENTINEL_PORT, **options, **login, "db": 0}


def record_address(data_dir: Path, url: str, namespace: str = DEFAULT_NAMESPACE) -> None:
    """Tell other programs where this process's fleet is. The file is private: URLs hold secrets."""
    record = {"format": 1, "url": url, "namespace": namespace, "pid": os.getpid()}
    draft = data_dir / f"{_RECORD}.new"
    with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        json.dump(record | {"folder": _identity(data_dir)}, file)
    draft.replace(data_dir / _RECORD)


def forget_address(data_dir: Path) -> None:
    (data_dir / _RECORD).unlink(missing_ok=True)


def recorded_url(data_dir: Path | None = None) -> str | None:
    """That of the `up` which is running on the folder, with its password."""
    return _live_record(data_dir).get("url")


def _live_record(data_dir: Path | None) -> dict[str, str]:
    folder = Path(data_dir or os.environ.get("PLYFLEET_DATA_DIR") or DEFAULT_DATA_DIR)
    try:
        record = json.loads((folder / _RECORD).read_text())
        os.kill(record["pid"], 0)  # a record left by a killed `up` names a port now free for anyone
        if record["format"] != 1 or record.get("folder") not in (None, _identity(folder)):
            return {}
        return {name: str(record[name]) for name in ("url", "namespace") if name in record}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _identity(folder: Path) -> list[int]:
    """The same by whatever path it is reached, and another for a copy, on which no `up` runs."""
    status = folder.stat()
    return [status.st_dev, status.st_ino]

"""Every Redis key, and the grammar of the names that go into one."""

import re

from broker.wire.errors import BadRequest, brief

DEFAULT_NAMESPACE = "plyfleet"
WORKER_GROUP = "workers"
TRAINER_GROUP = "trainer"
FIRST_SHARD = 0

is_id = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch
is_name = re.compile(r"[a-z][a-z0-9_.-]{0,63}").fullmatch
_is_namespace = re.compile(r"[A-Za-z0-9_.-]{1,64}").fullmatch


def check_name(name: object, what: str = "model name") -> str:
    if not isinstance(name, str) or not is_name(name):
        raise BadRequest(
            f"{brief(name)} is not a valid {what}: use up to 64 of a-z, 0-9, '_', '.' and '-', "
            "starting with a letter"
        )
    return name


def check_id(id: object) -> str:
    if not isinstance(id, str) or not is_id(id):
        raise BadRequest(f"id: expected 1 to 64 of A-Za-z0-9_-, got {brief(id)}")
    return id


def check_namespace(namespace: str) -> str:
    if not _is_namespace(namespace):
        raise BadRequest(
            f"{brief(namespace)} is not a valid namespace: use up to 64 letters, digits, "
            "'_', '.' and '-'"
        )
    return namespace


def models_key(namespace: str) -> str:
    """A set: the names of the registered models."""
    return f"{namespace}:models"


def shard_tag(model: str, shard: int) -> str:
    """No model's name has a colon, so it is no other's."""
    return model if shard == FIRST_SHARD else f"{model}:{shard}"


class ShardKeys:
    """What each of a model's shards has. The braces are a Cluster hash tag: they share one slot."""

    def __init__(self, namespace: str, tag: str) -> None:
        self.tag = tag
        self._root = root = f"{namespace}:{{{tag}}}"
        # Streams, normal priority first. Entries go with their replies, so XLEN is the backlog.
        self.requests = (f"{root}:requests", f"{root}:requests:low")
        # Followed by an id: a list of replies. It always expires.
        self.replies = f"{root}:reply:"
        # A hash. The first shard's has what clients may know of the catalog, the limits and the
        # other shards. Another's has its share of the backlog, and expires unless it is read.
        self.info = f"{root}:info"
        # A sorted set: the request streams' consumers, by the end of their leases. It expires.
        self.readers = f"{root}:private:readers"

    def reply(self, address: str) -> str:
        return self.replies + address


class Keys(ShardKeys):
    """A model's first shard, which also has all that is not a request."""

    def __init__(self, namespace: str, model: str) -> None:
        super().__init__(namespace, check_name(model))
        root = self._root
        # A stream. An entry is deleted once the trainer has stored it.
        self.episodes = f"{root}:episodes"
        # A hash: each live process's last heartbeat. It expires after the last of them.
        self.members = f"{root}:info:members"
        # A hash of JSON documents that roles post for `status`.
        self.reports = f"{root}:info:reports"
        # A capped stream: a sample of self-play's games, drawn for the dashboard.
        self.games = f"{root}:info:games"
        # A channel, told of each change to the catalog.
        self.bump = f"{root}:bump"
        # A JSON string: versions, manifests and labels.
        self.catalog = f"{root}:private:catalog"
        # A sorted set: NUMBER:TOKEN of versions not to prune, by the end of each pin. It expires.
        self.pins = f"{root}:private:pins"
        # A string that expires: the token of the one trainer that may work.
        self.trainer = f"{root}:private:trainer"
        # A capped list: the newest episodes that the trainer refused.
        self.dead_letters = f"{root}:private:dead"

    def weights(self, number: int) -> str:
        """A hash: a version's weights, in chunks numbered from 0. It goes when the version does."""
        return f"{self._root}:private:weights:{number}"

    def upload(self, token: str) -> str:
        """Weights on their way in. They expire unless a version adopts them."""
        return f"{self._root}:private:upload:{token}"

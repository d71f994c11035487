"""What the consumers of requests and of episodes share."""

from collections.abc import Sequence

from broker.connection.commands import Script, pairs

OPEN_GROUPS = Script("open_groups")


def body_of(fields: Sequence[bytes] | None) -> bytes:
    """An entry's `body` field; empty if it has none, or was deleted before it was acked."""
    if fields and fields[0] == b"body":
        return fields[1]
    return pairs(fields or ()).get(b"body", b"")

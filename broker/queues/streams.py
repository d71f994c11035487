"""What the consumers of requests and of episodes share."""

from collections.abc import Sequence
from typing import Any

from broker.connection.commands import Script

OPEN_GROUPS = Script("open_groups")


def body_of(fields: Sequence[Any] | None) -> bytes:
    """An entry's `body` field; empty if it has none, or was deleted before it was acked."""
    for at in range(0, len(fields or ()), 2):
        if fields and fields[at] == b"body":
            body: bytes = fields[at + 1]
            return body
    return b""

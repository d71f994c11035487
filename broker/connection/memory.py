"""What a server does about its memory, and what the fleet may therefore ask of it.

A message costs Redis up to six times its size as it passes through, and a reply four. With each
held to a quarter of its `maxmemory`, its peak stays under four times that.
"""

from dataclasses import dataclass

from broker.wire.errors import BadRequest, Unavailable
from broker.wire.messages import MAX_REPLY_BYTES

DEFAULT_MESSAGE_BYTES = 64 << 20
OVERDRAFT_BYTES = 32 << 20
"""How much one model's replies may add to a server that is full."""
_CURE = (
    "run `CONFIG SET maxmemory-policy noeviction`, and put that in its configuration file or its "
    "provider's settings"
)


@dataclass(frozen=True)
class Memory:
    """cap: its `maxmemory` in bytes; 0 if it has none, or will not say."""

    cap: int = 0
    policy: str = "noeviction"

    @classmethod
    def from_info(cls, info: bytes) -> "Memory":
        said = dict(line.split(":", 1) for line in info.decode().split() if ":" in line)
        return cls(int(said.get("maxmemory", cls.cap)), said.get("maxmemory_policy", cls.policy))

    @property
    def max_reply_bytes(self) -> int:
        return min(self._share, MAX_REPLY_BYTES) if self.cap else MAX_REPLY_BYTES

    @property
    def danger(self) -> str | None:
        if self.policy == "noeviction":
            return None
        lost = "episodes and weights" if self._evicts_any_key else "replies and leases"
        return f"Redis's maxmemory-policy is {self.policy}, so it may evict {lost}; {_CURE}"

    def check(self, max_message_bytes: int = DEFAULT_MESSAGE_BYTES) -> None:
        """Raise if the server may lose what it has accepted, or is too small for a raised limit."""
        if self._evicts_any_key:
            raise Unavailable(self.danger)
        if self.cap and max_message_bytes > self._share:
            raise BadRequest(
                f"messages of {max_message_bytes >> 20} MB need a Redis whose maxmemory is "
                f"{max_message_bytes >> 18} MB, and this one's is {self.cap >> 20} MB; raise that "
                f"(under `up`, with --redis-memory-mb), or lower --max-message-mb"
            )

    @property
    def _share(self) -> int:
        """The most for one message. A server too small for even the default says it is full."""
        return max(self.cap // 4, DEFAULT_MESSAGE_BYTES)

    @property
    def _evicts_any_key(self) -> bool:
        """The `volatile-` policies take only keys that would expire anyway."""
        return self.policy.startswith("allkeys-")

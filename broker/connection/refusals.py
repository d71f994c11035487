"""What a failure means for the caller: only `Disconnected` is worth another try."""

from broker.wire.errors import AccessDenied, Disconnected, FleetError, Overloaded, Unavailable

# Looked for anywhere in an error, since Redis 6.2 wraps those that a script meets.
_DENIED = ("NOPERM", "NOAUTH", "WRONGPASS", "executing the script can't", "ACL failure")
_PASSING = (
    *("TRYAGAIN", "CLUSTERDOWN", "non local key", "cluster is down"),
    *("LOADING", "READONLY", "MASTERDOWN", "NOREPLICAS", "MISCONF", "max number of clients"),
    *("UNBLOCKED", "BUSY ", "NOGROUP", "no such key", "NOSCRIPT"),
    "WAIT cannot be used with replica",  # it was demoted just after a write
)
# OpenSSL's and the system's words for what two ends that are set up so can never agree on.
_LASTING = (
    *("CERTIFICATE", "UNKNOWN_CA", "WRONG_VERSION_NUMBER", "PROTOCOL_VERSION"),
    *("UNSUPPORTED_PROTOCOL", "HANDSHAKE_FAILURE", "Permission denied"),
)


class Moved(Disconnected):
    """Another node of the Cluster owns the slot."""


class Migrating(Disconnected):
    """This node still owns the slot, but the key is not here, or no longer."""


def failure_of(cause: object) -> type[Unavailable]:
    """For an error of the socket or of TLS."""
    return AccessDenied if any(word in str(cause) for word in _LASTING) else Disconnected


def refusal(text: str, where: str) -> FleetError:
    """For an error that Redis answers with."""
    said = f"Redis at {where} says: {text}"
    if "OOM " in text:
        return Overloaded(f"Redis at {where} is out of memory; slow down, or raise its maxmemory")
    if "NOAUTH" in text or "unauthenticated" in text:
        return AccessDenied(f"Redis at {where} wants a password; put it in the URL")
    if any(word in text for word in _DENIED):
        return AccessDenied(f"Redis at {where} does not allow this user that: {text}")
    if text.startswith(("MOVED ", "ASK ")) and "+cluster:" not in where:
        return Unavailable(f"Redis at {where} is part of a cluster; use a redis+cluster:// URL")
    if "MOVED " in text:
        return Moved(said)
    if "ASK " in text:
        return Migrating(said)
    return (Disconnected if any(word in text for word in _PASSING) else Unavailable)(said)

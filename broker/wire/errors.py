"""Every failure that the fleet reports, divided by who must act."""

from typing import ClassVar


class FleetError(Exception):
    """The root of the fleet's errors. `code` is the error's name on the wire."""

    code: ClassVar[str] = "fleet_error"


class BadRequest(FleetError):
    """The caller must change what it sent."""

    code = "bad_request"


class UnknownModel(FleetError):
    """Nothing has registered a model of that name."""

    code = "unknown_model"


class UnknownVersion(FleetError):
    """The version or label does not exist, was pruned, or cannot run on the worker that got it."""

    code = "unknown_version"


class Overloaded(FleetError):
    """The backlog is at its limit, or Redis is out of memory: slow down, or add capacity."""

    code = "overloaded"


class Timeout(FleetError):
    """Workers are alive, but none answered by the deadline."""

    code = "timeout"


class Unavailable(FleetError):
    """The operator must act: Redis cannot be used, or the model has no live worker."""

    code = "unavailable"


class ModelError(FleetError):
    """The model's author must act: it failed to load, raised, or broke its own signature."""

    code = "model_error"


class AccessDenied(Unavailable):
    """Redis refused the password or the command. Trying again cannot help."""


class Disconnected(Unavailable):
    """Redis is away for now. This is the one error that is worth trying again."""


class TooLarge(BadRequest):
    """A message is past the model's size limit."""


class Split(BadRequest):
    """The calls in a merged request must come singly. Only a merged request gets this."""

    code = "split"

    def __init__(self, message: str = "send each of the calls in this request by itself") -> None:
        super().__init__(message)


_BY_CODE = {kind.code: kind for kind in FleetError.__subclasses__()} | {Split.code: Split}


def error_from_code(code: str, message: str) -> FleetError:
    return _BY_CODE.get(code, FleetError)(message)


def brief(value: object) -> str:
    """A caller's value, made safe and short enough for a message."""
    if isinstance(value, str | bytes):
        return repr(value[:70]) + ("..." if len(value) > 70 else "")
    if value is None or isinstance(value, bool | int | float):
        return repr(value)
    return f"a {type(value).__name__}"

"""What the user says of a file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hints:
    """None leaves it to be found out.

    whole: each table, array or JSON value is one request.
    """

    format: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    decimal: str | None = None
    keep_empty: bool | None = None
    whole: bool = False

"""An input's value, from the cells of a table's row or the values of a JSON object."""

import json
import re
from collections.abc import Sequence
from typing import Any

from broker.wire.convert import as_array
from broker.wire.errors import BadRequest, brief
from broker.wire.signature import TensorSpec
from workers.predict.columns import Columns
from workers.predict.numbers import Numbers
from workers.predict.records import Inputs, is_textual


def read_cells(
    cells: Sequence[Any], names: Sequence[str], columns: Columns, inputs: Inputs, numbers: Numbers
) -> dict[str, Any]:
    """Each input's value, from cells of text or of parsed JSON. `names` may be empty."""
    values = {}
    for name, positions in columns.items():
        spec, own = inputs[name], [cells[at] for at in positions]
        while spec.size is None and len(own) > 1 and own[-1] in ("", None):
            own.pop()  # a short row in a wide table
        if len(own) == 1 and (whole := _whole_value(own[0], spec)) is not None:
            if not isinstance(own[0], str):
                values[name] = whole
                continue
            own, positions = whole, positions * len(whole)
        if not is_textual(spec):
            own = _read_numbers(own, positions, names, numbers)
        values[name] = _as_one_row(own, spec, name)
    return values


def _read_numbers(
    cells: list[Any], positions: list[int], names: Sequence[str], numbers: Numbers
) -> list[Any]:
    values = []
    try:
        for cell in cells:
            if cell is None:
                raise BadRequest("expected a number, got null")
            values.append(numbers.read(cell) if isinstance(cell, str) else cell)
    except BadRequest as error:
        at = positions[len(values)]
        raise BadRequest(f"{brief(names[at]) if names else f'column {at + 1}'}: {error}") from None
    return values


def _whole_value(cell: Any, spec: TensorSpec) -> list[Any] | None:
    """The list in one cell, as JSON or numpy prints it."""
    if isinstance(cell, list):
        return cell
    if not isinstance(cell, str) or (is_textual(spec) and spec.size == 1):
        return None
    if not cell.lstrip().startswith("["):
        return cell.split() if spec.size != 1 and not is_textual(spec) else None
    try:
        value: list[Any] = json.loads(cell)
    except (ValueError, RecursionError):
        if is_textual(spec) or cell.count("[") != cell.count("]"):
            raise BadRequest(f"expected a JSON list, got {brief(cell)}") from None
        return re.findall(r"[^\s,\[\]]+", cell)
    return value


def _as_one_row(values: list[Any], spec: TensorSpec, name: str) -> Any:
    """A row from its items in C order, or from lists that have its shape already."""
    if spec.size == 1 and len(values) == 1:
        return values[0]
    if len(spec.shape) > 1 and spec.shape.count(-1) == 1 and not is_textual(spec):
        array = as_array(values, name)
        if array.ndim == 1:
            try:
                return array.reshape(spec.shape)
            except ValueError:
                raise BadRequest(f"{name}: {len(values)} values do not fill {spec.shape}") from None
    return values

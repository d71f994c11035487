"""An input's value, from the cells of a table's row or the values of a JSON object."""

import json
import re
from collections.abc import Sequence
from typing import Any

from broker.wire.errors import BadRequest, brief
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import MAX_AXES
from workers.predict.columns import Columns
from workers.predict.numbers import Numbers
from workers.predict.records import is_textual, size_of
from workers.values import from_json


def read_cells(
    cells: Sequence[Any],
    names: Sequence[str],
    columns: Columns,
    signature: Signature,
    numbers: Numbers,
) -> dict[str, Any]:
    """Each input's value, from cells of text or of parsed JSON. `names` may be empty."""
    values: dict[str, Any] = {}
    for name, positions in columns.items():
        spec, own = signature.accepted[name], [cells[at] for at in positions]
        if name in signature.optional and all(cell in ("", None) for cell in own):
            continue
        while size_of(spec) is None and len(own) > 1 and own[-1] in ("", None):
            own.pop()  # a short row in a wide table
        if len(own) == 1 and spec.any_rank and isinstance(own[0], int | float):
            values[name] = own[0]
            continue
        is_ready = False
        if len(own) == 1 and (whole := _whole_value(own[0], spec)) is not None:
            is_ready, own, positions = isinstance(own[0], list), whole, positions * len(whole)
        if not is_textual(spec):
            own = _read_numbers(own, positions, names, spec, numbers)
        values[name] = own if is_ready else _as_one_row(own, spec, name)
    return values


def _read_numbers(
    cells: list[Any], positions: list[int], names: Sequence[str], spec: TensorSpec, numbers: Numbers
) -> list[Any]:
    def read(cell: Any, depth: int = 0) -> Any:
        if isinstance(cell, str):  # in JSON too, since some exporters put quotes around numbers
            number = numbers.read(cell)
            if number != number and "float" not in spec.dtype:
                came = brief(cell) if cell else "nothing"
                raise BadRequest(f"expected a number, got {came}; {spec.dtype} has no NaN")
            return number
        if type(cell) is list and depth < MAX_AXES and not {str, list}.isdisjoint(map(type, cell)):
            return [read(item, depth + 1) for item in cell]
        return cell

    values = []
    try:
        for cell in cells:
            values.append(read(cell))
    except BadRequest as error:
        at = positions[len(values)]
        raise BadRequest(f"{brief(names[at]) if names else f'column {at + 1}'}: {error}") from None
    return values


def _whole_value(cell: Any, spec: TensorSpec) -> list[Any] | None:
    """The list in one cell, as JSON or numpy prints it."""
    if isinstance(cell, list):
        return cell
    if not isinstance(cell, str) or (is_textual(spec) and size_of(spec) == 1):
        return None
    if not cell.lstrip().startswith("["):
        return cell.split() if size_of(spec) != 1 and not is_textual(spec) else None
    try:
        value: list[Any] = json.loads(cell)
    except (ValueError, RecursionError):
        if is_textual(spec) or cell.count("[") != cell.count("]"):
            raise BadRequest(f"expected a JSON list, got {brief(cell)}") from None
        return re.findall(r"[^\s,\[\]]+", cell)
    return value


def _as_one_row(values: list[Any], spec: TensorSpec, name: str) -> Any:
    """A row from its items in C order, or from lists that have its shape already."""
    if size_of(spec) == 1 and len(values) == 1:
        return values[0]
    if len(spec.shape) > 1 and spec.shape.count(-1) == 1 and not is_textual(spec):
        array = from_json(values, spec.dtype, name)
        if array.ndim == 1:
            try:
                return array.reshape(spec.shape)
            except ValueError:
                raise BadRequest(f"{name}: {len(values)} values do not fill {spec.shape}") from None
    return values

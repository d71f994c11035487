"""Small calls that are made together travel as one request, which costs little more than one."""

import concurrent.futures
import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from broker.client.calls import Call, new_id
from broker.client.prediction import Future, Prediction, settle
from broker.registry.directory import Limits
from broker.wire.errors import BadRequest, FleetError, ModelError
from broker.wire.selections import join_selections
from broker.wire.tensors import Array, Selected, Sparse

Waiting = tuple[Call, Future]

MOST_CALLS = 64
_MOST_BYTES = 64 << 10  # larger rows cost far more to carry than their requests do
_CLOSE_DEADLINES = 0.01


Resend = Callable[[Call, Future], None]


def merge(calls: Sequence[Waiting], limits: Limits, resend: Resend) -> Iterator[Waiting]:
    """The calls, with each run of like ones replaced by one whose outcome settles them all.

    A merged call is never more than a worker would have put in one batch anyway.
    """
    run: list[Waiting] = []
    rows = room = 0
    for waiting in calls:
        call = waiting[0]
        size = _size(call)
        if run and not (size <= room and call.layout.rows <= rows and _alike(call, run[0][0])):
            yield _as_one(run, resend)
            run = []
        if size > _MOST_BYTES:
            yield waiting
            continue
        if not run:
            rows, room = limits.max_batch, min(_MOST_BYTES, limits.max_message_bytes // 2)
        run.append(waiting)
        rows, room = rows - call.layout.rows, room - size
    if run:
        yield _as_one(run, resend)


def _size(call: Call) -> int:
    """In bytes, at most; more than any limit if it cannot be merged."""
    if call.codec is None or call.layout.row_shapes is None:
        return sys.maxsize
    size = 0
    for tensor in call.inputs.values():
        data = tensor.data
        size += len(data) if type(data) is bytes else sum(4 * len(item) + 5 for item in data)
    for selection in call.selections.values():
        size += 8 * (selection.offsets[-1] + len(selection.offsets))
    return size


def _alike(call: Call, other: Call) -> bool:
    return (
        call.codec is other.codec
        and call.version == other.version
        and call.approximate == other.approximate
        and call.priority == other.priority
        and call.layout.row_shapes == other.layout.row_shapes
        and call.selections.keys() == other.selections.keys()
        and -_CLOSE_DEADLINES < call.deadline - other.deadline < _CLOSE_DEADLINES
    )


def _as_one(run: list[Waiting], resend: Resend) -> Waiting:
    if len(run) == 1:
        return run[0]
    calls, first = [call for call, _ in run], run[0][0]
    parts = [(call.inputs, 0, call.layout.rows) for call in calls]
    assert first.codec
    inputs, select = first.codec.join(parts, sum([rows for _, _, rows in parts])), {}
    for name in first.selections:
        _, counts, indices = join_selections(
            [(c.selections[name], 0, c.layout.rows, 0) for c in calls]
        )
        select[name] = Sparse(np.array([*accumulate(counts, initial=0)]), indices)
    end = max([call.deadline for call in calls])
    merged = Call(new_id(), first.model, inputs, first.version, first.priority, select or None, end)
    merged.approximate, merged.merged = first.approximate, True
    future: concurrent.futures.Future[Prediction] = concurrent.futures.Future()
    future.add_done_callback(partial(_share_out, run, resend))
    return merged, future


def _rows_of(output: Array | Selected) -> int:
    return len(output) if isinstance(output, Selected) or output.ndim else 0


def _share_out(
    run: list[Waiting], resend: Resend, merged: concurrent.futures.Future[Prediction]
) -> None:
    error, rows = merged.exception(), sum([call.layout.rows for call, _ in run])
    if error is None and any(_rows_of(output) != rows for output in merged.result().values()):
        error = ModelError("the reply has other rows than the request")
    if isinstance(error, BadRequest | ModelError):  # `Split`, or one row is to blame
        for call, future in run:
            resend(call, future)
    elif isinstance(error, FleetError):
        for _, future in run:
            settle(future, copy.copy(error))
    else:
        whole, start = merged.result(), 0
        outputs = list(whole.items())
        for call, future in run:
            end, own = start + call.layout.rows, {}
            # Copies, since a view's base would hold the other callers' answers.
            for name, output in outputs:
                if type(output) is Selected:
                    values = output.values[output.offsets[start] : output.offsets[end]]
                    own[name] = call.selected(name, values.copy())
                else:
                    mine = output[start] if call.layout.one_row else output[start:end]
                    own[name] = mine.copy() if type(mine) is np.ndarray else mine
            settle(future, Prediction(own, whole.version, whole.digest))
            start = end

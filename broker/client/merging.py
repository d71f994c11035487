"""Small calls that are made together travel as one request, which costs little more than one."""

import concurrent.futures
import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from broker.client.calls import Call
from broker.client.prediction import Future, Prediction, settle
from broker.registry.directory import Limits
from broker.wire.errors import BadRequest, FleetError, ModelError

Waiting = tuple[Call, Future]

MOST_CALLS = 64
_MOST_BYTES = 64 << 10  # larger rows cost far more to carry than their requests do
_CLOSE_DEADLINES = 0.01


def merge(
    calls: Sequence[Waiting], limits: Limits, resend: Callable[[Call, Future], None]
) -> Iterator[Waiting]:
    """The calls, with each run of like ones replaced by one whose outcome settles them all.

    A merged call is never more than a worker would have put in one batch anyway.
    """
    run: list[Waiting] = []
    room = 0
    for waiting in calls:
        call = waiting[0]
        if run and not (0 < call.rows <= room and _alike(call, run[0][0])):
            yield _as_one(run, resend)
            run = []
        if not call.rows:
            yield waiting
            continue
        if not run:
            most_bytes = min(_MOST_BYTES, limits.max_message_bytes // 2)
            room = min(limits.max_batch, most_bytes * call.rows // len(call.data))
        run.append(waiting)
        room -= call.rows
    if run:
        yield _as_one(run, resend)


def _alike(call: Call, other: Call) -> bool:
    return (
        call.version == other.version
        and call.priority == other.priority
        and -_CLOSE_DEADLINES < call.deadline - other.deadline < _CLOSE_DEADLINES
    )


def _as_one(run: list[Waiting], resend: Callable[[Call, Future], None]) -> Waiting:
    if len(run) == 1:
        return run[0]
    future: concurrent.futures.Future[Prediction] = concurrent.futures.Future()
    future.add_done_callback(partial(_share_out, run, resend))
    return Call.of_rows([call for call, _ in run]), future


def _share_out(
    run: list[Waiting],
    resend: Callable[[Call, Future], None],
    merged: concurrent.futures.Future[Prediction],
) -> None:
    error, rows = merged.exception(), sum([call.rows for call, _ in run])
    if error is None and any(array.shape[:1] != (rows,) for array in merged.result().values()):
        error = ModelError("the reply has other rows than the request")
    if isinstance(error, BadRequest | ModelError):  # `Split`, or one row is to blame
        for call, future in run:
            resend(call, future)
    elif isinstance(error, FleetError):
        for _, future in run:
            settle(future, copy.copy(error))
    else:
        whole, at = merged.result(), 0
        outputs = list(whole.items())
        for call, future in run:
            place = at if call.one_row else slice(at, at + call.rows)
            # A view's base would hold the other callers' answers.
            own = {name: array[place].copy() for name, array in outputs}
            settle(future, Prediction(own, whole.version, whole.digest))
            at += call.rows

"""Keeping the version that answers a file from being pruned until the file is done."""

from collections.abc import Iterator
from contextlib import ExitStack

from broker.connection.transport import Transport
from broker.registry.pins import Pin
from workers.predict.sending import AnsweredRows


def with_pin(
    answers: Iterator[AnsweredRows], transport: Transport, model: str
) -> Iterator[AnsweredRows]:
    with ExitStack() as stack:
        for answer in answers:
            if answer.first == 1:
                stack.enter_context(Pin(transport, model, answer.prediction.version))
            yield answer

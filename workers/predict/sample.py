"""A row to send when the user has none yet."""

import logging

from broker.connection.transport import Transport
from broker.registry.directory import ModelInfo
from broker.wire.errors import BadRequest
from workers.models.samples import registered_sample, sample_row
from workers.predict.records import Rows, as_rows

log = logging.getLogger(__name__)


def sample_rows(transport: Transport, info: ModelInfo) -> Rows:
    declared = registered_sample(transport, info.name)
    takes = ", ".join(f"{name}: {spec}" for name, spec in info.inputs.items())
    if not (row := declared or sample_row(info.inputs)):
        raise BadRequest(f"{info.name!r} has no sample; name a file that holds {takes}")
    whose = "the model's sample" if declared else "a made-up row"
    log.info("no file was named, so this is %s; it takes %s", whose, takes)
    return as_rows(row, info.inputs, 1.0)

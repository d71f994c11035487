"""A row to send when the user has none yet."""

import logging

from broker.connection.transport import Transport
from broker.registry.directory import ModelInfo
from broker.wire.errors import BadRequest
from broker.wire.tensors import NUMERIC
from workers.models.samples import registered_sample, sample_batch
from workers.predict.grouping import fixed_batch, stacked
from workers.predict.records import Rows, as_rows, size_of

log = logging.getLogger(__name__)


def sample_rows(transport: Transport, info: ModelInfo, whole: bool) -> Rows:
    declared = registered_sample(transport, info.name)
    takes = ", ".join(f"{name}: {spec}" for name, spec in info.inputs.items())
    if not (declared or all(size_of(s) and s.dtype in NUMERIC for s in info.inputs.values())):
        raise BadRequest(f"{info.name!r} has no sample; name a file that holds {takes}")
    whose = "the model's sample" if declared else "a made-up row"
    log.info("no file was named, so this is %s; it takes %s", whose, takes)
    signature = info.signature if whole else fixed_batch(info.signature)[0]
    rows = as_rows(declared or sample_batch(info.inputs, 1), signature, 1.0, "the sample")
    return stacked([rows], signature) if whole else rows

"""Running a version from its folder, in this process."""

from contextlib import closing

from broker.registry.catalog import Version
from broker.wire.errors import BadRequest
from workers.models.model import Model
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec
from workers.models.sources.stored import NetworkSource
from workers.runs.folder import ModelFolder
from workers.runs.recalling import is_code


def load_saved(folder: ModelFolder, version: Version, weights: bytes, threads: int) -> Model:
    options, spec = RuntimeOptions(device="cpu", threads=threads), ModelSpec(folder.model)
    if is_code(version) and (reference := folder.local.recall("source")):
        signature = folder.local.read().get("signature")
        source = open_source(ModelSpec(folder.model, reference, signature=signature), options)
    else:
        source = NetworkSource(spec, options)
    source.graphs = folder.graphs
    with closing(source):
        if not source.can_load(version):
            raise BadRequest(
                f"{folder.path} lacks the code or the graph of version {version.number}; start "
                f"`plyfleet up --model {folder.model}=SOURCE` with that"
            )
        return source.load(version, weights)

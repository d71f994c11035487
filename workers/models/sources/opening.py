"""Finding the `Source` for what follows `--model NAME=`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from broker.wire.errors import BadRequest, FleetError, brief
from workers.games import BUILT_IN
from workers.models.failures import blaming
from workers.models.runtimes.backend import load_tensorflow
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.code import ClassSource, SavedModelSource, SplitOnnxSource
from workers.models.sources.deferred import DeferredSource
from workers.models.sources.source import Source
from workers.models.sources.specs import ModelSpec, names_a_class
from workers.models.sources.stored import FileSource, NetworkSource


def open_source(spec: ModelSpec, options: RuntimeOptions = RuntimeOptions()) -> Source:  # noqa: B008
    """A bad name, a missing file or a missing GPU fails here, before Redis is needed."""
    source = spec.source
    if source is None or source in BUILT_IN:
        _require_device(options)
        return NetworkSource(spec, options)
    if source.startswith("hf://"):
        from workers.models.sources.hub import HubAddress, download

        address = HubAddress.parse(source)
        return DeferredSource(spec, options, lambda: _open_path(spec, options, download(address)))
    if names_a_class(source):
        return ClassSource(spec, options, source)
    return _open_path(spec, options, Path(source).expanduser())


def open_sources(specs: Sequence[ModelSpec], options: RuntimeOptions) -> list[Source]:
    """Of several models, one that cannot be opened fails alone, later, where `status` shows it."""

    def opened(spec: ModelSpec) -> Source:
        try:
            return open_source(spec, options)
        except FleetError:
            if len(specs) == 1:
                raise
            return DeferredSource(spec, options, partial(open_source, spec, options))

    return [opened(spec) for spec in specs]


def _open_path(spec: ModelSpec, options: RuntimeOptions, path: Path) -> Source:
    if (path / "saved_model.pb").is_file():
        if options.runtime == "litert":
            raise BadRequest(f"{path} is a SavedModel, which runs on TensorFlow and not on LiteRT")
        _require_device(options)
        return SavedModelSource(spec, options, path)
    if path.suffix not in (".keras", ".onnx"):
        raise BadRequest(
            f"{brief(spec.source)} is not a source; use one of {', '.join(BUILT_IN)}, a .keras or "
            ".onnx file, a SavedModel folder, hf://owner/repo, module:Class or file.py:Class"
        )
    if not path.is_file():
        raise BadRequest(f"there is no file {path}")
    with blaming(f"cannot read {path}", BadRequest):
        content = path.read_bytes()
    if path.suffix == ".keras":
        _require_device(options)
        return FileSource(spec, options, content, path.suffix)
    from workers.models.runtimes.onnx import external_files

    with blaming(f"{path} is not an ONNX file", BadRequest):
        others = [path.parent / name for name in external_files(content)]
    if others:
        return SplitOnnxSource(spec, options, [path, *others])
    return FileSource(spec, options, content, path.suffix)


def _require_device(options: RuntimeOptions) -> None:
    if options.device == "gpu":
        load_tensorflow(options.threads, options.device)

"""Finding the `Source` for what follows `--model NAME=`."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, FleetError, brief
from workers.games import BUILT_IN
from workers.models.failures import blaming
from workers.models.formats.graphs import GraphSource
from workers.models.formats.keras_file import UNZIPPED, zip_folder
from workers.models.formats.keras_function import is_plainly_a_function
from workers.models.model import Model
from workers.models.runtimes.backend import load_tensorflow
from workers.models.runtimes.gpus import require_gpu
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.classes import ClassSource
from workers.models.sources.code import SavedModelSource, SplitOnnxSource
from workers.models.sources.loaded_files import LoadedFiles
from workers.models.sources.source import Source
from workers.models.sources.specs import FILE_SUFFIXES, KERAS_SUFFIXES, ModelSpec, names_code
from workers.models.sources.stored import FileSource, FunctionSource, NetworkSource
from workers.plugins import load_member


def open_source(spec: ModelSpec, options: RuntimeOptions = RuntimeOptions()) -> Source:  # noqa: B008
    """A bad name, a missing file or a missing GPU fails here, before Redis is needed."""
    source = spec.source
    if source is None or source in BUILT_IN:
        if source or options.runtime == "tensorflow":
            _require_device(options)
        else:  # its versions may be ONNX files, on a machine with no TensorFlow
            require_gpu(options.device)
        return NetworkSource(spec, options)
    if source.startswith("hf://"):
        from workers.models.sources.hub import download, parse_address

        address = parse_address(source)
        return DeferredSource(spec, options, lambda: _open_path(spec, options, download(address)))
    if names_code(source):
        return _open_code(spec, options, source)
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


def _open_code(spec: ModelSpec, options: RuntimeOptions, reference: str) -> Source:
    if is_plainly_a_function(reference):  # watching doubles the seconds that Keras takes to import
        return FunctionSource(spec, options, reference)
    with (files := LoadedFiles()).watch():
        found = load_member(reference)
    if callable(found) and not inspect.isclass(found):
        return FunctionSource(spec, options, reference)
    if inspect.isclass(found) and any(c.__module__.startswith("keras.") for c in found.__mro__):
        raise BadRequest(f"{reference} is Keras's; name a function that returns the model")
    require_gpu(options.device)
    return ClassSource(spec, options, reference, files)


def _open_path(spec: ModelSpec, options: RuntimeOptions, path: Path) -> Source:
    if folder := _saved_model_in(path):
        if options.runtime == "litert":
            raise BadRequest(f"{path} is a SavedModel, which runs on TensorFlow and not on LiteRT")
        _require_device(options)
        return SavedModelSource(spec, options, folder)
    if spec.signature and path.suffix in FILE_SUFFIXES:
        raise BadRequest(f"--signature picks one of a SavedModel's, and {path.name} is not one")
    if (path / UNZIPPED[0]).is_file():
        _require_device(options)
        return FileSource(spec, options, zip_folder(path), ".keras")
    if path.suffix not in FILE_SUFFIXES:
        raise BadRequest(
            f"{brief(spec.source)} is not a source; use one of {', '.join(BUILT_IN)}, a .keras, "
            ".h5 or .onnx file, a SavedModel's or Keras's folder, hf://owner/repo, module:Class, "
            "file.py:Class or file.py:function"
        )
    if not path.is_file():
        raise BadRequest(f"there is no file {path}")
    with blaming(f"cannot read {path}", BadRequest):
        content = path.read_bytes()
    if path.suffix in KERAS_SUFFIXES:
        _require_device(options)
        return FileSource(spec, options, content, ".keras")
    from workers.models.formats.onnx_file import external_files

    with blaming(f"{path} is not an ONNX file", BadRequest):
        others = external_files(content)
    if others:
        return SplitOnnxSource(
            spec, options, path.parent, [path, *map(path.parent.joinpath, others)]
        )
    return FileSource(spec, options, content, path.suffix)


def _saved_model_in(path: Path) -> Path | None:
    """Of numbered folders, as TensorFlow Serving keeps them, the highest."""
    if (path / "saved_model.pb").is_file():
        return path
    numbered = [f.parent for f in path.glob("*/saved_model.pb") if f.parent.name.isdecimal()]
    return max(numbered, key=lambda folder: int(folder.name), default=None)


def _require_device(options: RuntimeOptions) -> None:
    if options.needs_gpu:
        load_tensorflow(options.threads, options.device)


class DeferredSource(Source):
    """Opened at first use, so that its delay or failure holds up no other model."""

    def __init__(
        self, spec: ModelSpec, options: RuntimeOptions, open: Callable[[], Source]
    ) -> None:
        super().__init__(spec, options)
        self._open = open
        self._opened: Source | None = None

    def register(self, registry: Registry) -> Catalog:
        return self._source().register(registry)

    def can_load(self, version: Version) -> bool:
        return self._source().can_load(version)

    def load(self, version: Version, weights: bytes) -> Model:
        return self._source().load(version, weights)

    def default_version(self, catalog: Catalog) -> Version:
        return self._source().default_version(catalog)

    def graph_file(self, manifest: Manifest) -> GraphSource | None:
        return self._source().graph_file(manifest)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _source(self) -> Source:
        if self._opened is None:
            with blaming(f"{self.spec.source} cannot be loaded"):
                self._opened = self._open()
            self._opened.claim, self._opened.graphs = self.claim, self.graphs
        self._opened.options, self._opened.planes = self.options, self.planes
        return self._opened

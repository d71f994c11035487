"""Sources that come with the worker. Only their digest is registered; a restart upgrades them."""

import hashlib
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, ModelError
from broker.wire.signature import Signature
from workers.models.failures import blaming
from workers.models.model import Model
from workers.models.networks import network_of
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.saved_model import DEFAULT_SIGNATURE, SavedModel
from workers.models.sources.source import Source
from workers.models.sources.specs import ModelSpec

if TYPE_CHECKING:
    from workers.models.runtimes.onnx import OnnxModel

CHANGED = "its files have changed since this worker started; start it again to serve them"


class CodeSource(Source):
    kind: str

    def __init__(self, spec: ModelSpec, options: RuntimeOptions) -> None:
        super().__init__(spec, options)
        self._own: Version | None = None

    @abstractmethod
    def _architecture(self) -> dict[str, Any]:
        """Its `code` is a digest of all that the answers depend on."""

    @abstractmethod
    def _signature(self) -> Signature: ...

    @abstractmethod
    def _model(self, signature: Signature) -> Model:
        """Set up and warm."""

    def register(self, registry: Registry) -> Catalog:
        with blaming(f"{self.spec.source} cannot be loaded"):
            signature, architecture = self._signature(), {"kind": self.kind, **self._architecture()}
            manifest = Manifest(signature, architecture, planes="auto")
        catalog = self.claim.make(registry, self._adopt(manifest, registry), b"", self.can_load)
        self._own = super().default_version(catalog)
        return catalog

    def default_version(self, catalog: Catalog) -> Version:
        """The one that it was started with, even after newer code has had that pruned."""
        version = super().default_version(catalog)
        return version if self.can_load(version) else self._own or version

    def can_load(self, version: Version) -> bool:
        code = network_of(version.manifest).code
        with blaming(f"{self.spec.source} cannot be loaded"):
            return bool(code) and code == self._architecture()["code"]

    def load(self, version: Version, weights: bytes) -> Model:
        self._require_loadable(version)
        with blaming(f"{self.spec.source} cannot be loaded"):
            return self._model(version.manifest.signature)


class FolderSource(CodeSource):
    """Several files. Runtimes map them or read them late, so they get a private copy."""

    def __init__(
        self,
        spec: ModelSpec,
        options: RuntimeOptions,
        folder: Path,
        files: Sequence[Path],
        name: str = "",
    ) -> None:
        super().__init__(spec, options)
        self._folder, self._name = folder, name
        self._files = [path.relative_to(folder) for path in files]
        self._digest = digest_files(files, name)

    def _architecture(self) -> dict[str, Any]:
        return {"code": self._digest}

    def _copy(self) -> "tempfile.TemporaryDirectory[str]":
        copy = tempfile.TemporaryDirectory(prefix="plyfleet-model-")
        for file in self._files:
            Path(copy.name, file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._folder / file, Path(copy.name, file))
        if digest_files((Path(copy.name, f) for f in self._files), self._name) != self._digest:
            copy.cleanup()
            raise ModelError(CHANGED)
        return copy


class SavedModelSource(FolderSource):
    kind = "saved_model"

    def __init__(self, spec: ModelSpec, options: RuntimeOptions, folder: Path) -> None:
        parts = [*folder.glob("variables/*"), *folder.glob("assets/**/*")]
        files = sorted([folder / "saved_model.pb", *filter(Path.is_file, parts)])
        name = "" if spec.signature == DEFAULT_SIGNATURE else spec.signature
        super().__init__(spec, options, folder, files, name or "")

    @cached_property
    def _saved(self) -> SavedModel:
        self._kept = copy = self._copy()
        saved = SavedModel(Path(copy.name), self.spec.signature, self.options)
        # Only an asset can be read at a call.
        if Path(copy.name, "assets").is_dir():
            shutil.rmtree(Path(copy.name, "variables"), ignore_errors=True)
        else:
            copy.cleanup()
        return saved

    def _signature(self) -> Signature:
        return self._saved.signature(self.spec.outputs)

    def _model(self, signature: Signature) -> Model:
        model = self._saved.model(signature)
        model.setup()
        return model


class SplitOnnxSource(FolderSource):
    """An ONNX file, first of `files`, whose weights lie in the others."""

    kind = "split_onnx"

    @cached_property
    def _loaded(self) -> "OnnxModel":
        from workers.models.runtimes.onnx import OnnxModel

        with self._copy() as folder:  # what it has mapped outlives the files' names
            return OnnxModel(Path(folder, self._files[0]), self.spec.outputs, self.options)

    def _signature(self) -> Signature:
        return self._loaded.signature

    def _model(self, signature: Signature) -> Model:
        model = self._loaded.naming(list(signature.outputs))
        model.setup()
        return model


def digest_files(paths: Iterable[Path], name: str = "") -> str:
    digest = hashlib.sha256(name.encode())
    for path in paths:
        with blaming(f"cannot read {path}", BadRequest), path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

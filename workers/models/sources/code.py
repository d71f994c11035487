"""Sources that come with the worker. Only their digest is registered; a restart upgrades them."""

import base64
import hashlib
import inspect
import json
import logging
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
from workers.models.networks import (
    network_of,
)
from workers.models.runtimes.checked import CheckedModel, declared_sample, declared_signature
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.saved_model import DEFAULT_SIGNATURE, SavedModel
from workers.models.sources.loaded_files import LoadedFiles, guarded
from workers.models.sources.source import Source
from workers.models.sources.specs import ModelSpec
from workers.plugins import load_class

if TYPE_CHECKING:
    from workers.models.runtimes.onnx import OnnxModel

log = logging.getLogger(__name__)

_CHANGED = "its files have changed since this worker started; start it again to serve them"
_LONGEST_SAMPLE = 16_000  # characters; every version's manifest is read with the catalog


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
            manifest = Manifest(self._signature(), {"kind": self.kind, **self._architecture()})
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


class ClassSource(CodeSource):
    """A `Model` subclass. Its identity is its name, its code, and the files that it loads."""

    kind = "class"

    def __init__(self, spec: ModelSpec, options: RuntimeOptions, reference: str) -> None:
        if spec.outputs:
            raise BadRequest(f"{reference} names its own outputs: drop --outputs")
        super().__init__(spec, options)
        self._files = LoadedFiles()
        with self._files.watch():
            self._class = load_class(reference, Model)
        with blaming(f"{reference} cannot be created without arguments", BadRequest):
            model = self._class()
        self._declared, self._sample = declared_signature(model), self._sample_entry(model)
        classes = [c for c in self._class.__mro__ if issubclass(c, Model) and c is not Model]
        self._code = [Path(inspect.getfile(c)).resolve() for c in classes]
        self._code_digest = digest_files(self._code, self._class.__qualname__)
        self._digest: str | None = None
        self._spare: Model | None = None

    def close(self) -> None:
        if self._spare:
            self._spare.close()
            self._spare = None

    def _architecture(self) -> dict[str, Any]:
        if self._digest is None:
            self._spare, self._digest = self._set_up()
        return {"name": self._class.__name__, "code": self._digest, **self._sample}

    def _signature(self) -> Signature:
        return self._declared

    def _model(self, signature: Signature) -> Model:
        spare, self._spare = self._spare, None
        model, digest = (spare, self._digest) if spare else self._set_up()
        if digest != self._digest:
            model.close()
            raise ModelError(_CHANGED)
        return model

    def _set_up(self) -> tuple[Model, str]:
        with self._files.watch():
            model = CheckedModel(self._class(), self.options.max_batch)
            model.setup()
        files = self._files.paths() - {*self._code}
        # By content alone, so that a copy in another place is the same version.
        contents = "".join(sorted({digest_files([path]) for path in files}))
        digest = digest_files([], self._code_digest + contents) if files else self._code_digest
        return guarded(model, files), digest

    def _sample_entry(self, model: Model) -> dict[str, Any]:
        """The sample as JSON with `bytes` in base64, for the API page and `predict`."""
        batch = declared_sample(model, signature := declared_signature(model)) or {}
        rows = {
            name: array.tolist() if signature.inputs[name].whole else array.tolist()[0]
            for name, array in batch.items()
        }
        text = json.dumps(rows, default=lambda blob: base64.b64encode(blob).decode())
        if len(text) > _LONGEST_SAMPLE:
            log.warning(
                "%s.sample has %d characters as JSON, and the limit is %d: it warms the model up, "
                "but the API page and `plyfleet predict` will not use it",
                *(self._class.__name__, len(text), _LONGEST_SAMPLE),
            )
            return {}
        return {"sample": json.loads(text)} if rows else {}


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
            raise ModelError(_CHANGED)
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

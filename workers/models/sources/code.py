"""Sources that come with the worker. Only their digest is registered; a restart upgrades them."""

import base64
import hashlib
import inspect
import json
import logging
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.store import Registry
from broker.wire.errors import BadRequest
from broker.wire.signature import Signature
from workers.games.loading import load_class
from workers.models.failures import blaming
from workers.models.model import Model
from workers.models.runtimes.checked import CheckedModel, declared_sample, declared_signature
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.saved_model import SavedModel
from workers.models.sources.source import Source
from workers.models.sources.specs import ModelSpec

log = logging.getLogger(__name__)

_LONGEST_SAMPLE = 16_000  # characters; every version's manifest is read with the catalog


class CodeSource(Source):
    def __init__(
        self, spec: ModelSpec, options: RuntimeOptions, architecture: dict[str, Any]
    ) -> None:
        super().__init__(spec, options)
        self._architecture = architecture
        self._own: Version | None = None

    @abstractmethod
    def _signature(self) -> Signature: ...

    @abstractmethod
    def _model(self, signature: Signature) -> Model: ...

    def register(self, registry: Registry) -> Catalog:
        with blaming(f"{self.spec.source} cannot be loaded"):
            manifest = Manifest(self._signature(), self._architecture)
        catalog = self.claim.make(registry, self._adopt(manifest, registry), b"", self.can_load)
        self._own = super().default_version(catalog)
        return catalog

    def default_version(self, catalog: Catalog) -> Version:
        """The one that it was started with, even after newer code has had that pruned."""
        version = super().default_version(catalog)
        return version if self.can_load(version) else self._own or version

    def can_load(self, version: Version) -> bool:
        return bool(version.manifest.architecture.get("code") == self._architecture["code"])

    def load(self, version: Version, weights: bytes) -> Model:
        self._require_loadable(version)
        with blaming(f"{self.spec.source} cannot be loaded"):
            model = CheckedModel(self._model(version.manifest.signature), self.options.max_batch)
            model.setup()
        return model


class ClassSource(CodeSource):
    """A `Model` subclass. Its identity is its name and the files of it and its base classes."""

    def __init__(self, spec: ModelSpec, options: RuntimeOptions, reference: str) -> None:
        if spec.outputs:
            raise BadRequest(f"{reference} names its own outputs: drop --outputs")
        self._class = load_class(reference, Model)
        with blaming(f"{reference} cannot be created without arguments", BadRequest):
            model = self._class()
        self._declared = declared_signature(model)
        classes = [c for c in self._class.__mro__ if issubclass(c, Model) and c is not Model]
        code = digest_files((Path(inspect.getfile(c)) for c in classes), self._class.__qualname__)
        architecture = {"kind": "class", "name": self._class.__name__, "code": code}
        super().__init__(spec, options, architecture | self._sample_entry(model))

    def _signature(self) -> Signature:
        return self._declared

    def _model(self, signature: Signature) -> Model:
        return self._class()

    def _sample_entry(self, model: Model) -> dict[str, Any]:
        """The sample as JSON with `bytes` in base64, for the API page and `predict`."""
        batch = declared_sample(model, self._declared) or {}
        rows = {name: array.tolist()[0] for name, array in batch.items()}
        text = json.dumps(rows, default=lambda blob: base64.b64encode(blob).decode())
        if len(text) > _LONGEST_SAMPLE:
            log.warning(
                "%s.sample has %d characters as JSON, and the limit is %d: it warms the model up, "
                "but the API page and `plyfleet predict` will not use it",
                *(self._class.__name__, len(text), _LONGEST_SAMPLE),
            )
            return {}
        return {"sample": json.loads(text)} if rows else {}


class SavedModelSource(CodeSource):
    def __init__(self, spec: ModelSpec, options: RuntimeOptions, folder: Path) -> None:
        files = [folder / "saved_model.pb", *folder.glob("variables/*"), *folder.glob("assets/*")]
        super().__init__(
            spec, options, {"kind": "saved_model", "code": digest_files(sorted(files))}
        )
        self._folder = folder

    @cached_property
    def _saved(self) -> SavedModel:
        return SavedModel(self._folder, self.options)

    def _signature(self) -> Signature:
        return self._saved.signature(self.spec.outputs)

    def _model(self, signature: Signature) -> Model:
        return self._saved.model(signature)


class SplitOnnxSource(CodeSource):
    """An ONNX file whose weights lie in other files beside it."""

    def __init__(self, spec: ModelSpec, options: RuntimeOptions, files: list[Path]) -> None:
        super().__init__(spec, options, {"kind": "split_onnx", "code": digest_files(files)})
        self._path = files[0]

    def _signature(self) -> Signature:
        from workers.models.runtimes.onnx import describe_onnx

        return describe_onnx(self._path.read_bytes(), self.spec.outputs).signature

    def _model(self, signature: Signature) -> Model:
        from workers.models.runtimes.onnx import OnnxModel

        return OnnxModel(self._path, signature, self.options)


def digest_files(paths: Iterable[Path], name: str = "") -> str:
    digest = hashlib.sha256(name.encode())
    for path in paths:
        with blaming(f"cannot read {path}", BadRequest), path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

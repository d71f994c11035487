"""`hf://owner/repo[@revision][/file]`: a model from the Hugging Face Hub, through its cache."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from broker.catalog import Catalog, Version
from broker.errors import BadRequest, brief
from broker.registry import Registry
from workers.models.failures import blaming
from workers.models.model import Model
from workers.models.runtime import RuntimeOptions
from workers.models.source import Source
from workers.models.specs import ModelSpec

_ADDRESS = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.+)|/)?")
_USUAL_FILES = ("model.onnx", "onnx/model.onnx", "model.keras")


@dataclass(frozen=True)
class HubAddress:
    repository: str
    revision: str | None
    file: str | None

    @classmethod
    def parse(cls, source: str) -> "HubAddress":
        if not (match := _ADDRESS.fullmatch(source)):
            raise BadRequest(f"expected hf://owner/repo[@revision][/file], got {brief(source)}")
        return cls(match[1], match[2], match[3])

    def fetch(self, file: str) -> Path:
        return Path(huggingface_hub.hf_hub_download(self.repository, file, revision=self.revision))


class HubSource(Source):
    """The source for whichever kind of file the address holds.

    It downloads on first use, so that a slow or failing download holds up no other model.
    """

    def __init__(
        self, spec: ModelSpec, options: RuntimeOptions, open_path: Callable[[Path], Source]
    ) -> None:
        super().__init__(spec, options)
        self._address, self._open_path = HubAddress.parse(spec.source or ""), open_path
        self._opened: Source | None = None

    def register(self, registry: Registry) -> Catalog:
        return self._local().register(registry)

    def can_load(self, version: Version) -> bool:
        return self._local().can_load(version)

    def load(self, version: Version, weights: bytes) -> Model:
        return self._local().load(version, weights)

    def default_version(self, catalog: Catalog) -> Version:
        return self._local().default_version(catalog)

    def keras_model(self, version: Version, weights: bytes) -> Any:
        return self._local().keras_model(version, weights)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _local(self) -> Source:
        if self._opened is None:
            with blaming(f"{self.spec.source} cannot be loaded"):
                self._opened = self._open_path(_download(self._address))
            self.keras_file = self._opened.keras_file
        return self._opened


def _download(address: HubAddress) -> Path:
    """The local copy of the file or the SavedModel folder."""
    file = address.file or _model_file(address)
    folder = file.removesuffix(Path(file).name)
    if Path(file).name == "saved_model.pb":
        parts = [file, f"{folder}variables/*", f"{folder}assets/*"]
        root = huggingface_hub.snapshot_download(
            address.repository, revision=address.revision, allow_patterns=parts
        )
        return Path(root) / folder
    path = address.fetch(file)
    if path.suffix == ".onnx":
        from workers.models.onnx import external_files

        for name in external_files(path.read_bytes()):
            address.fetch(folder + name)
    return path


def _model_file(address: HubAddress) -> str:
    """The usual names come first, because the cache can answer for those when offline."""
    for file in _USUAL_FILES:
        with suppress(EntryNotFoundError, LocalEntryNotFoundError):
            address.fetch(file)
            return file
    files = huggingface_hub.list_repo_files(address.repository, revision=address.revision)
    models = [file for file in files if file.endswith((".onnx", ".keras", "saved_model.pb"))]
    if len(models) != 1:
        raise BadRequest(
            f"add the file to serve, one of {', '.join(models)}"
            if models
            else "it has no .onnx file, .keras file or SavedModel; wrap it in a Model class"
        )
    return models[0]

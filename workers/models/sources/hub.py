"""`hf://owner/repo[@revision][/file]`: a model from the Hugging Face Hub, through its cache."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from broker.wire.errors import BadRequest, brief

# Its own handler would repeat each warning, outside the log's format.
logging.getLogger("huggingface_hub").handlers.clear()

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


def download(address: HubAddress) -> Path:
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
        from workers.models.runtimes.onnx import external_files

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

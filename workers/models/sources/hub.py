"""`hf://owner/repo[@revision][/file]`: a model from the Hugging Face Hub, through its cache."""

import logging
from contextlib import suppress
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import HfUri, parse_hf_uri
from huggingface_hub.errors import EntryNotFoundError, HfUriError, LocalEntryNotFoundError

from broker.wire.errors import BadRequest, brief
from workers.models.formats.keras_file import UNZIPPED
from workers.models.sources.specs import FILE_SUFFIXES

# Its own handler would repeat each warning, outside the log's format.
logging.getLogger("huggingface_hub").handlers.clear()

_USUAL_FILES = ("model.onnx", "onnx/model.onnx", "model.keras", UNZIPPED[0])
_FOLDERS = {
    "saved_model.pb": ("saved_model.pb", "variables/*", "assets/*"),
    UNZIPPED[0]: (*UNZIPPED[:3], "assets/*"),
}
"""The file that marks a model's folder, and all that the folder needs."""


def parse_address(source: str) -> HfUri:
    try:
        address = parse_hf_uri(source)
    except HfUriError as error:
        raise BadRequest(f"expected hf://owner/repo[@revision][/file]: {error}") from None
    if address.type != "model":
        raise BadRequest(f"{brief(source)} is a {address.type} on the Hub, not a model")
    return address


def download(address: HfUri) -> Path:
    """The local copy of the file or the folder."""
    file = PurePosixPath(address.path_in_repo)
    if file.suffix not in FILE_SUFFIXES and file.name not in _FOLDERS:
        file = _model_file(address, file)
    if file.name in _FOLDERS:
        parts = [str(file.parent / part) for part in _FOLDERS[file.name]]
        root = huggingface_hub.snapshot_download(
            address.id, revision=address.revision, allow_patterns=parts
        )
        return Path(root, file.parent)
    path = _fetch(address, file)
    if path.suffix == ".onnx":
        from workers.models.formats.onnx_file import external_files

        for name in external_files(path.read_bytes()):
            _fetch(address, file.parent / name)
    return path


def _fetch(address: HfUri, file: PurePosixPath) -> Path:
    return Path(huggingface_hub.hf_hub_download(address.id, str(file), revision=address.revision))


def _model_file(address: HfUri, folder: PurePosixPath) -> PurePosixPath:
    """The usual names come first, because the cache can answer for those when offline."""
    for name in _USUAL_FILES:
        with suppress(EntryNotFoundError, LocalEntryNotFoundError):
            _fetch(address, folder / name)
            return folder / name
    listed = huggingface_hub.list_repo_files(address.id, revision=address.revision)
    files = [file for file in map(PurePosixPath, listed) if file.is_relative_to(folder)]
    models = [f for f in files if f.suffix in (".onnx", ".keras") or f.name in _FOLDERS]
    models = models or [file for file in files if file.suffix in FILE_SUFFIXES]
    if len(models) != 1:
        raise BadRequest(
            f"add the file to serve, one of {', '.join(map(str, models))}"
            if models
            else "it has no ONNX file, Keras model or SavedModel; wrap it in a Model class"
        )
    return models[0]

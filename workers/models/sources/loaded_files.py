"""The files that a class loads, which are as much a part of its version as its code."""

import glob
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from broker.wire.errors import ModelError
from broker.wire.tensors import Array
from workers.models.model import Model
from workers.models.runtimes.checked import CheckedModel

_LIBRARIES = (
    *(sysconfig.get_path(part) for part in ("stdlib", "platstdlib", "purelib", "platlib")),
    site.getusersitepackages(),
    *(str(Path(__file__).parents[3] / package) for package in ("broker", "workers")),
    "<",  # frozen modules
)
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/usr/lib/", "/usr/share/")
_VARIABLES = "variables/variables"
_LONGEST_PATH = 1024
_watched: dict[threading.Thread, "LoadedFiles"] = {}


class LoadedFiles:
    """Python reports what it opens. Native libraries do not, but they are handed the paths."""

    def __init__(self) -> None:
        self._named: set[str] = set()
        self._written: set[str] = set()
        self._importing: FrameType | None = None

    @contextmanager
    def watch(self) -> Iterator[None]:
        _audit_opens()
        earlier, _watched[threading.current_thread()] = sys.getprofile(), self
        sys.setprofile(self._note_call)
        try:
            yield
        finally:
            sys.setprofile(earlier)
            self._importing = None
            for thread, files in _watched.copy().items():
                if files is self:
                    del _watched[thread]

    def paths(self) -> set[Path]:
        """All but logs and the like, and what came with Python or the system."""
        written = {Path(name).resolve() for name in self._written.copy()}
        parts = (part for name in self._named.copy() for part in _parts(name))
        found = {Path(part).resolve() for part in parts if os.path.isfile(part)} - written
        return {
            path
            for path in found
            if not str(path).startswith((*_LIBRARIES, *_SYSTEM))
            and "__pycache__" not in path.parts
            and os.access(path, os.R_OK)
            and path.stat().st_size
        }

    def note_open(self, file: Any, flags: int) -> None:
        if not isinstance(file, int):
            name = os.path.abspath(os.fsdecode(file))
            self._named.add(name)
            (self._written.add if flags & os.O_WRONLY else self._written.discard)(name)

    def _note_call(self, frame: FrameType, event: str, result: Any) -> None:
        if self._importing:
            if frame is self._importing and event == "return":
                self._importing = None
        elif event == "call":
            code = frame.f_code
            if code.co_name == "<module>" and code.co_filename.startswith(_LIBRARIES):
                self._importing = frame
            elif code is threading.Thread.start.__code__:  # shards are often read by a pool
                _watched[frame.f_locals["self"]] = self
        elif event == "return":
            own = not frame.f_code.co_filename.startswith(_LIBRARIES)
            self._note([result, *frame.f_locals.values(), *(frame.f_code.co_consts if own else ())])

    def _note(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) is str and len(value) < _LONGEST_PATH and ("." in value or "/" in value):
                self._named.add(value)


def _parts(name: str) -> Iterator[str]:
    """The files that a native library reads when it is handed this one name."""
    yield name
    if name.endswith(".onnx") and os.path.isfile(name):
        with suppress(Exception):  # it need not be a model at all, or `onnx` may not be installed
            from workers.models.formats.onnx_file import external_files

            beside = external_files(Path(name).read_bytes())
            yield from (os.path.join(os.path.dirname(name), file) for file in beside)
    elif os.path.isfile(f"{name}.index"):  # a TensorFlow checkpoint, or a SavedModel's variables
        yield f"{name}.index"
        yield from glob.glob(f"{glob.escape(name)}.data-*")
    if name.endswith(_VARIABLES):
        yield name.removesuffix(_VARIABLES) + "saved_model.pb"


@cache
def _audit_opens() -> None:
    """Once, since such a hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watched and (files := _watched.get(threading.current_thread())):
            files.note_open(arguments[0], arguments[2])

    sys.addaudithook(hook)


def guarded(model: CheckedModel, files: set[Path]) -> Model:
    """`model`, which must not answer from a file that changes under it."""
    mapped: set[Path] = set()
    with suppress(OSError):  # only Linux says
        lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        mapped = files & {Path(line.split(maxsplit=5)[-1]) for line in lines}
    return _Mapping(model, mapped) if mapped else model


class _Mapping(Model):
    """A mapped file that is overwritten changes the answers, and a shortened one kills."""

    def __init__(self, model: CheckedModel, files: set[Path]) -> None:
        self.inputs, self.outputs, self.sample = model.inputs, model.outputs, model.sample
        self.max_batch, self.runtime, self.batched = model.max_batch, model.runtime, model.batched
        self._model, self.device = model, model.device
        # By descriptor: a file that is renamed over it leaves the mapping as it was.
        self._files = {path: os.open(path, os.O_RDONLY) for path in files}
        self._stamps = self._stamp()

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        return self.predict_selected(batch, {})

    def predict_selected(
        self, batch: dict[str, Array], places: Mapping[str, Array]
    ) -> Mapping[str, Array]:
        self._check()
        outputs = self._model.predict_selected(batch, places)
        self._check()
        return outputs

    def close(self) -> None:
        self._model.close()
        for descriptor in self._files.values():
            os.close(descriptor)

    def _stamp(self) -> dict[Path, tuple[int, int]]:
        stats = {path: os.fstat(descriptor) for path, descriptor in self._files.items()}
        return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}

    def _check(self) -> None:
        for path, _ in self._stamp().items() - self._stamps.items():
            raise ModelError(
                f"{path.name} was overwritten while the model has it mapped; start the worker "
                "again, and it will serve the new file as a new version"
            )

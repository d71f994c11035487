"""From a network's name, as typed, to its game and its evaluator. Only some names need Redis."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from broker import BadRequest, Client, UnknownModel
from broker.connection.addresses import DEFAULT_DATA_DIR, recorded_url, resolve_namespace
from broker.registry.pins import Pin
from broker.wire.errors import brief
from workers.games import Game, load_game, needs_no_code
from workers.players.evaluators import Evaluator, local_evaluator
from workers.players.joining import stored_game
from workers.players.remote import RemoteNetwork
from workers.runs.folder import models_in
from workers.runs.library import Library, open_library

if TYPE_CHECKING:
    from workers.models.formats.exported import Exported

_FILE_ENDINGS = (".tflite", ".keras", ".onnx", ".safetensors")
_REMOTE_IN_FLIGHT = 3


class Networks(ExitStack):
    """Holds what it has opened until it is closed.

    A name is an exported file, or a version or label: of `model`, of another as MODEL@VERSION, or
    of one in any data folder as FOLDER/MODEL@VERSION. What no worker serves runs in this process.
    planes: for the files that do not say where theirs are.
    """

    def __init__(
        self,
        model: str | None,
        redis: str | None,
        namespace: str,
        threads: int = 1,
        timeout: float = 30.0,
        data_dir: Path = DEFAULT_DATA_DIR,
        redis_first: bool = False,
        planes: str | None = None,
    ) -> None:
        super().__init__()
        if planes not in (None, "first", "last"):
            raise BadRequest(f'planes: expected "first" or "last", got {brief(planes)}')
        self._planes = planes
        self._model, self._redis, self._namespace, self._timeout = model, redis, namespace, timeout
        self._threads, self._data_dir, self._redis_first = threads, data_dir, redis_first
        self._files: dict[str, Exported] = {}
        self._runs: dict[str, Library] = {}

    def game_of(self, name: str) -> Game[Any] | None:
        """None for a file of a user's game, which does not say where the rules are."""
        if _is_file(name):
            carried = self._file(name).manifest.game
            return load_game(carried) if needs_no_code(carried) else None
        library = self._library(self._split(name)[0])
        return stored_game(library.folder, library.read().game)

    def evaluator(self, name: str, game: Game[Any], follow: bool = False) -> Evaluator:
        """With `follow` it moves on with a label that workers serve. Else it stays one version."""
        if _is_file(name):
            file = self._file(name)
            del self._files[name]  # each evaluator has threads of its own
            manifest = file.manifest
            if self._planes and manifest.planes == "auto":
                manifest = replace(manifest, planes=self._planes)
            return local_evaluator(file.model, manifest, name, game, self)
        run, wanted = self._split(name)
        library = self._library(run)
        catalog = library.read()
        version = catalog.resolve(wanted)
        if not library.is_served():
            from workers.runs.recalling import load_saved

            saved = load_saved(library.folder, version, library.weights(version), self._threads)
            self.callback(saved.close)
            manifest = replace(version.manifest, planes=catalog.planes)
            return local_evaluator(saved, manifest, f"{run}@{version.number}", game, self)
        asked, transport = wanted if follow else version.number, library.registry.transport
        fleet = self.enter_context(Client(transport.url, transport.namespace, self._timeout))
        info = fleet.info(library.model)
        exact = RemoteNetwork(fleet, info, game, asked)
        approximate = RemoteNetwork(fleet, info, game, asked, approximate=True)
        if not follow or wanted.isdigit():
            self.enter_context(Pin(transport, library.model, version.number))
        return Evaluator(f"{run}@{asked}", exact, approximate, _REMOTE_IN_FLIGHT)

    def _library(self, run: str) -> Library:
        if run not in self._runs:
            place = self._data_dir, self._redis, self._namespace, self._redis_first
            opening = self._in_folder(run) if "/" in run else open_library(run, *place)
            self._runs[run] = self.enter_context(opening)
        return self._runs[run]

    @contextmanager
    def _in_folder(self, run: str) -> Iterator[Library]:
        """The run in a model's folder, or in a data folder. Only its own `up` may serve it."""
        path = Path(run).expanduser()
        data_dir, model = path.parent, path.name
        if model not in models_in(data_dir):
            data_dir, models = path, models_in(path)
            if not models:
                raise UnknownModel(f"there is no run in {path}")
            if len(models) > 1 and self._model not in models:
                raise BadRequest(f"{path} has {', '.join(models)}; name one, as {path / models[0]}")
            model = str(self._model) if len(models) > 1 else models[0]
        url = recorded_url(data_dir)
        namespace = resolve_namespace(None, url, data_dir)
        with open_library(model, data_dir, url, namespace) as library:
            if url is None:
                library.why_offline = "no `up` is running on it"
            yield library

    def _split(self, name: str) -> tuple[str, str]:
        """The run, which is a model's name or a path, and the version."""
        run, _, version = name.rpartition("@")
        if "/" in version:
            return name, "current"
        if run in (".", ".."):
            return f"{run}/", version
        if not (run := run or self._model or ""):
            raise BadRequest(
                f"{name!r} is neither a file nor an anchor; for a version, give --model, "
                "or write MODEL@VERSION"
            )
        return run, version

    def _file(self, name: str) -> "Exported":
        from workers.models.formats.exported import load_exported  # a gateway may lack LiteRT

        if name not in self._files:
            self._files[name] = load_exported(name, self._threads)
            self.callback(self._files[name].model.close)
        return self._files[name]


def _is_file(name: str) -> bool:
    if name.endswith(_FILE_ENDINGS):
        return True
    path = Path(name).expanduser()
    return "/" in name and not path.is_dir() and ("@" not in path.name or path.exists())

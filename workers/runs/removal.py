"""How `remove` asks a running `up` to stop a model's roles and set its run aside."""

import time
from pathlib import Path

from broker.connection.addresses import recorded_url
from broker.connection.backoff import UntilDeadline
from workers.runs.folder import REMOVED, ModelFolder

_PREFIX = "_remove."
_PATIENCE = 180  # each of two layers of roles has 30 s to stop, and the copying takes time


def ask_up(folder: ModelFolder, url: str) -> Path | None:
    """Where the `up` on the data folder has moved the model's folder, if it has."""
    data_dir, pattern = folder.path.parent, f"{REMOVED}/*/{folder.model}"
    if recorded_url(data_dir) != url:
        return None
    before, backoff = set(data_dir.glob(pattern)), UntilDeadline(time.monotonic() + _PATIENCE)
    request = data_dir / f"{_PREFIX}{folder.model}"
    request.touch()
    try:
        while request.exists() and recorded_url(data_dir) and not backoff.expired:
            backoff.wait()
    finally:
        request.unlink(missing_ok=True)
    return None if folder.path.exists() else min({*data_dir.glob(pattern)} - before, default=None)


def requests(data_dir: Path) -> dict[str, Path]:
    """By model. `up` deletes each once it has tried."""
    return {path.name.removeprefix(_PREFIX): path for path in data_dir.glob(f"{_PREFIX}*")}

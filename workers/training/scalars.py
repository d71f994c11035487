"""TensorBoard scalars, in files whose total size is bounded."""

import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

_PREFIX = "events.out.tfevents."
_DISK_BLOCK = 4096


class ScalarLog:
    """Appends to a file of its own; when that is full it starts another and drops the oldest."""

    def __init__(self, folder: Path, max_bytes: int = 32 << 20) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._file: Path | None = None

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        """Nothing, where TensorBoard is not installed."""
        if not find_spec("tensorboard"):
            return
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.record_writer import RecordWriter

        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        events = [Event(wall_time=time.time(), step=step, summary=Summary(value=values))]
        # Forgotten until the write succeeds: TensorBoard reads nothing past a torn record.
        path, self._file = self._file, None
        if path is None:
            path = self._new_file()
            events.insert(0, Event(wall_time=time.time(), file_version="brain.Event:2"))
        with path.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
            full = file.tell() >= self._max_bytes // 16
        self._file = None if full else path

    def _new_file(self) -> Path:
        self._folder.mkdir(exist_ok=True)
        room = self._max_bytes * 7 // 8
        for path in sorted(self._folder.glob(f"{_PREFIX}*"), reverse=True):
            room -= max(path.stat().st_size, _DISK_BLOCK)
            if room < 0:
                path.unlink()
        return self._folder / f"{_PREFIX}{time.time():.6f}.plyfleet"

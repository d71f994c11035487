"""How and where a worker runs its networks."""

from dataclasses import dataclass

from broker.wire.errors import BadRequest, brief
from workers.models.runtimes.gpus import check_device
from workers.process.cores import usual_threads

RUNTIMES = ("auto", "tensorflow", "litert")
BATCHING = ("auto", "on", "off")


@dataclass(frozen=True)
class RuntimeOptions:
    """`threads` and `max_batch` of None leave the choice to the runtime."""

    runtime: str = "auto"
    device: str = "auto"
    threads: int | None = None
    mixed_precision: bool = False
    max_batch: int | None = None
    batching: str = "auto"

    def __post_init__(self) -> None:
        check_device(self.device)
        for flag, value, known in (
            ("--runtime", self.runtime, RUNTIMES),
            ("--batching", self.batching, BATCHING),
        ):
            if value not in known:
                raise BadRequest(f"{flag}: expected one of {', '.join(known)}; got {brief(value)}")
        for flag, count in (("--threads", self.threads), ("--max-batch", self.max_batch)):
            if count is not None and count < 1:
                raise BadRequest(f"{flag}: expected 1 or more, got {count}")
        if self.runtime == "litert" and self.needs_gpu:
            raise BadRequest("--runtime litert runs on the CPU; --device gpu needs tensorflow")

    @property
    def needs_gpu(self) -> bool:
        return self.device.startswith("gpu")

    @property
    def thread_count(self) -> int:
        return self.threads or usual_threads()

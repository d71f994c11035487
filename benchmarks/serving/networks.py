"""A game's built-in network, as a worker seeds it, and its bare runtime."""

from functools import cached_property
from pathlib import Path

from workers.bench.load import Load
from workers.bench.reference import Verifier, bare_rate, best_batch, enough_requests
from workers.games import load_game
from workers.models.formats.weights import unpack
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_litert import build_litert
from workers.models.runtimes.litert import LiteRTModel
from workers.models.runtimes.options import RuntimeOptions

LEVELS = 8  # 2**54 tic-tac-toe inputs, where two levels would repeat within a second


class Network:
    """threads: by default as many as a worker takes."""

    def __init__(self, name: str, threads: int | None = None) -> None:
        self.name, self.threads = name, RuntimeOptions(threads=threads).thread_count
        self.source = name
        self.residual = Residual.for_game(load_game(name))
        self.signature = self.residual.signature
        self.bare = self.model(0)
        self.verifier = Verifier({0: self.bare})

    def for_peers(self, folder: Path) -> dict:
        """What a peer needs to compute the same. sent: the dtype of the requests' bytes."""
        (folder / "litert").write_bytes(self.litert(0))
        (folder / "weights").write_bytes(self.residual.seed(0))
        return {
            "signature": self.signature.to_json(),
            "architecture": self.residual.to_json(),
            "sent": "uint8",
            **{key: str(folder / key) for key in ("litert", "weights")},
        }

    def litert(self, seed: int) -> bytes:
        return build_litert(self.residual, unpack(self.residual.seed(seed)))

    def model(self, seed: int) -> LiteRTModel:
        return LiteRTModel(self.litert(seed), self.signature, self.threads)

    @cached_property
    def best_batch(self) -> int:
        return best_batch(self.bare, 0.05)

    @cached_property
    def _rate(self) -> float:
        return bare_rate(self.bare, self.best_batch, 0.1)

    def load(self, clients: int, rows: int, seconds: float, **more) -> Load:
        requests = enough_requests(self._rate, clients, rows, seconds) + more.get("in_flight", 0)
        return Load(self.signature, rows, requests, seconds, levels=LEVELS, **more)

"""The trainer's state after a round, as one safetensors file that is replaced atomically."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from broker.registry.catalog import Manifest, Version, check_format
from broker.wire.errors import Unavailable
from broker.wire.tensors import Array
from workers.models.formats.stamps import read_stamp, write_stamp
from workers.process.durable import write_atomically

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Progress:
    """Steps taken, the episodes and positions that rounds have had, and the last round's losses."""

    steps: int = 0
    episodes: int = 0
    positions: int = 0
    losses: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """
    weights: as a version holds them. digest: of the version that they are, or will be.
    parent: the number and digest of the version that they were trained from.
    optimizer: its variables in order, which only the same `algorithm` can use.
    manifest: of the weights, if that may be another than the parent's. notes: for their version.
    """

    weights: bytes
    digest: str
    parent: tuple[int, str]
    algorithm: str
    optimizer: list[Array]
    progress: Progress
    manifest: Manifest | None = None
    notes: dict[str, Any] = field(default_factory=dict)

    def continues(self, version: Version) -> bool:
        """Whether this is `version`, or was trained from it and is yet to be published."""
        return version.digest == self.digest or (version.number, version.digest) == self.parent

    def is_intact(self, version: Version) -> bool:
        """Whether the weights still match their digest, given a version that this continues."""
        return (self.manifest or version.manifest).digest(self.weights) == self.digest

    def write(self, path: Path) -> None:
        tensors = {f"optimizer/{i}": np.asarray(v, order="C") for i, v in enumerate(self.optimizer)}
        tensors["weights"] = np.frombuffer(self.weights, np.uint8)
        described = {
            "format": CHECKPOINT_FORMAT,
            "digest": self.digest,
            "parent": self.parent,
            "algorithm": self.algorithm,
            "progress": asdict(self.progress),
            "manifest": self.manifest and write_stamp(self.manifest),
            "notes": self.notes,
        }
        write_atomically(path, save(tensors, {"plyfleet": json.dumps(described)}))

    @classmethod
    def read(cls, path: Path) -> "Checkpoint | None":
        if not path.exists():
            return None
        try:
            with safe_open(path, "numpy") as file:
                described = json.loads(file.metadata()["plyfleet"])
                check_format(described["format"], str(path), CHECKPOINT_FORMAT)
                return cls(
                    file.get_tensor("weights").tobytes(),
                    described["digest"],
                    tuple(described["parent"]),
                    described["algorithm"],
                    [file.get_tensor(f"optimizer/{i}") for i in range(len(file.keys()) - 1)],
                    Progress(**described["progress"]),
                    read_stamp(stamp) if (stamp := described.get("manifest")) else None,
                    described.get("notes", {}),
                )
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            raise Unavailable(
                f"{path} is damaged ({error}); move it away to go on from the latest version"
            ) from None

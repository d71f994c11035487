"""Growing the built-in network: a larger one starts as its equal, and takes over once it is."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from broker.registry.catalog import Manifest
from workers.models.formats.weights import pack, set_weights, unpack
from workers.models.networks import is_built_in
from workers.models.resnet.residual import Residual
from workers.models.sources.specs import ModelSpec
from workers.training.learner import Learner
from workers.training.round import Round

log = logging.getLogger(__name__)

JUDGED_POSITIONS = 2_000
_ROWS = 256
_TOLERANCE = 0.01


def larger(spec: ModelSpec, leading: Manifest, begun: Manifest | None) -> Manifest | None:
    """The network to grow into, if any. A size that is left out is that of one `begun` earlier."""
    if not is_built_in(leading):
        return None
    old = Residual.from_json(leading.architecture)
    known = Residual.from_json(begun.architecture) if begun else old
    new = replace(old, blocks=spec.blocks or known.blocks, filters=spec.filters or known.filters)
    return replace(leading, architecture=new.to_json()) if new.outgrows(old) else None


def size_of(manifest: Manifest) -> str:
    return Residual.from_json(manifest.architecture).size


def grown_weights(weights: bytes, manifest: Manifest, seed: int) -> bytes:
    """Weights for a larger network that computes just what `weights` do (Net2Net).

    New filters are random, and the old ones do not read them yet. A new block adds nothing yet.
    """
    old, new = unpack(weights), Residual.from_json(manifest.architecture).seed(seed)
    arrays = {name: array.copy() for name, array in unpack(new).items()}
    for name, array in arrays.items():
        if name in old:
            array[..., : old[name].shape[-1]] = 0
            array[tuple(map(slice, old[name].shape))] = old[name]
        elif name.endswith("_out_norm/gamma"):
            array[:] = 0
    return pack(arrays)


class Growth:
    """Compares the two networks by the algorithm's loss on positions that neither has trained on.

    old, new: Keras models of the two sizes, which only this uses.
    """

    def __init__(self, model: str, manifest: Manifest, old: Any, new: Any) -> None:
        self._model, self._old, self._new = model, old, new
        self._size = size_of(manifest)
        self._losses: list[tuple[float, float]] = []
        self._judged = 0
        self.status = f"growing to {self._size}"

    def has_caught_up(self, learner: Learner, weights: bytes, round: Round) -> bool:
        """Call it before training on the round. weights: those that a version would hold."""
        set_weights(self._new, weights)
        positions = min(round.positions, JUDGED_POSITIONS)
        for _ in range(0, positions, _ROWS):
            batch = round.newest(_ROWS)
            old, new = (learner.loss_of(network, batch) for network in (self._old, self._new))
            self._losses.append((old, new))
        self._judged += positions
        if self._judged < JUDGED_POSITIONS:
            return False
        old, new = np.mean(self._losses, axis=0)
        self._losses, self._judged = [], 0
        losses = f"loss {new:.3f} on new games, against the smaller network's {old:.3f}"
        if new <= old + _TOLERANCE * abs(old):
            log.info("%s has grown to %s, which takes over: %s", self._model, self._size, losses)
            return True
        self.status = f"growing to {self._size}: {losses}"
        log.info("%s is %s", self._model, self.status)
        return False

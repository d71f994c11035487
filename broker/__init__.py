"""plyfleet's producer library. The names exported here are its public interface."""

from broker.client.asynchronous import AsyncClient
from broker.client.blocking import Client
from broker.client.prediction import Prediction
from broker.registry.directory import ModelInfo
from broker.wire.episodes import Episode
from broker.wire.errors import (
    BadRequest,
    FleetError,
    ModelError,
    Overloaded,
    Timeout,
    Unavailable,
    UnknownModel,
    UnknownVersion,
)
from broker.wire.signature import TensorSpec
from broker.wire.tensors import Sparse

__all__ = [
    "AsyncClient",
    "BadRequest",
    "Client",
    "Episode",
    "FleetError",
    "ModelError",
    "ModelInfo",
    "Overloaded",
    "Prediction",
    "Sparse",
    "TensorSpec",
    "Timeout",
    "Unavailable",
    "UnknownModel",
    "UnknownVersion",
]

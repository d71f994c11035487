"""plyfleet's producer library. The names exported here are its public interface."""

from broker.async_client import AsyncClient
from broker.client import Client
from broker.directory import ModelInfo
from broker.episodes import Episode
from broker.errors import (
    BadRequest,
    FleetError,
    ModelError,
    Overloaded,
    Timeout,
    Unavailable,
    UnknownModel,
    UnknownVersion,
)
from broker.prediction import Prediction
from broker.signature import TensorSpec
from broker.tensors import Sparse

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

"""The thin client of the nearvote service. It needs only grpcio, protobuf and NumPy."""

from .aio import AsyncClient, AsyncModel
from .errors import (
    DamagedModelError,
    DeadlineError,
    EmptyModelError,
    InvalidInputError,
    ModelExistsError,
    ModelNotFoundError,
    NearvoteError,
    NoNeighborsError,
    ResourceError,
    RowError,
    UnavailableError,
)
from .results import Decisions, DistanceBlock, ModelInfo, Receipt, ServerInfo
from .sync import Client, Model
from .where import Not, Range

__all__ = [
    "AsyncClient",
    "AsyncModel",
    "Client",
    "DamagedModelError",
    "DeadlineError",
    "Decisions",
    "DistanceBlock",
    "EmptyModelError",
    "InvalidInputError",
    "Model",
    "ModelExistsError",
    "ModelInfo",
    "ModelNotFoundError",
    "NearvoteError",
    "NoNeighborsError",
    "Not",
    "Range",
    "Receipt",
    "ResourceError",
    "RowError",
    "ServerInfo",
    "UnavailableError",
]

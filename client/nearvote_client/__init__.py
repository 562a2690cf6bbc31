"""The thin client of the nearvote service. It needs only grpcio, protobuf and NumPy."""

from .aio import AsyncClient, AsyncModel
from .errors import (
    AbstainedError,
    DamagedModelError,
    DeadlineError,
    EmptyModelError,
    InvalidInputError,
    ModelExistsError,
    ModelNotFoundError,
    NearvoteError,
    NoNeighborsError,
    PermissionDeniedError,
    ResourceError,
    RowError,
    UnauthenticatedError,
    UnavailableError,
)
from .explanations import Explanation
from .options import Stored
from .reports import Evaluation, Tuning
from .results import Decisions, DistanceBlock, ModelInfo, Receipt, ServerInfo
from .sync import Client, Model
from .where import Not, Range

__all__ = [
    "AbstainedError",
    "AsyncClient",
    "AsyncModel",
    "Client",
    "DamagedModelError",
    "DeadlineError",
    "Decisions",
    "DistanceBlock",
    "EmptyModelError",
    "Evaluation",
    "Explanation",
    "InvalidInputError",
    "Model",
    "ModelExistsError",
    "ModelInfo",
    "ModelNotFoundError",
    "NearvoteError",
    "NoNeighborsError",
    "Not",
    "PermissionDeniedError",
    "Range",
    "Receipt",
    "ResourceError",
    "RowError",
    "ServerInfo",
    "Stored",
    "Tuning",
    "UnauthenticatedError",
    "UnavailableError",
]

"""Every error, with its gRPC status. The server raises these too, so this is the one table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import grpc


class NearvoteError(Exception):
    code = grpc.StatusCode.INTERNAL


class InvalidInputError(NearvoteError, ValueError):
    code = grpc.StatusCode.INVALID_ARGUMENT


class RowError(InvalidInputError):
    """One row has no answer, or cannot be stored."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row = row
        self.reason = reason

    def __str__(self) -> str:
        return f"row {self.row}: {self.reason}"


class NoNeighborsError(RowError):
    """No training row passed the query's filters and radius."""


class AbstainedError(NoNeighborsError):
    """The query is too far from the training rows to be answered."""


class UnauthenticatedError(NearvoteError):
    """The API key is absent or unknown."""

    code = grpc.StatusCode.UNAUTHENTICATED


class PermissionDeniedError(NearvoteError):
    """The API key lacks a scope."""

    code = grpc.StatusCode.PERMISSION_DENIED


class ModelNotFoundError(NearvoteError):
    code = grpc.StatusCode.NOT_FOUND


class ModelExistsError(NearvoteError):
    code = grpc.StatusCode.ALREADY_EXISTS


class EmptyModelError(NearvoteError):
    code = grpc.StatusCode.FAILED_PRECONDITION


class AnswerTooLargeError(NearvoteError):
    """A unary call's answer would not fit a message. The clients then use the streaming call."""

    code = grpc.StatusCode.OUT_OF_RANGE


class ResourceError(NearvoteError):
    """The server's memory or disk is full, or it is overloaded."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class DamagedModelError(NearvoteError):
    code = grpc.StatusCode.DATA_LOSS


class UnavailableError(NearvoteError):
    code = grpc.StatusCode.UNAVAILABLE


class DeadlineError(NearvoteError, TimeoutError):
    code = grpc.StatusCode.DEADLINE_EXCEEDED


_BY_CODE = {kind.code: kind for kind in NearvoteError.__subclasses__()}
# A stopping server cancels its open calls.
_BY_CODE[grpc.StatusCode.CANCELLED] = UnavailableError


def from_status(error: grpc.RpcError) -> NearvoteError:
    """Return the error that a gRPC status stands for."""
    about_a_row = re.fullmatch(r"row (\d+): (.*)", error.details() or "", re.DOTALL)
    if about_a_row:
        return RowError(int(about_a_row[1]), about_a_row[2])
    return _BY_CODE.get(error.code(), NearvoteError)(error.details())


@contextmanager
def translated() -> Iterator[None]:
    """Raise gRPC's errors as ours."""
    try:
        yield
    except grpc.RpcError as error:
        raise from_status(error) from None

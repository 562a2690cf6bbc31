"""The nearvote server. docs/architecture.md follows one query and one write through it."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]

if TYPE_CHECKING:
    from .estimators import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors


def __getattr__(name: str) -> object:
    """The estimators need scikit-learn, which the server does not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import estimators

    return getattr(estimators, name)

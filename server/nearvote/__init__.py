"""The nearvote server. docs/architecture.md follows one query and one write through it."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]

if TYPE_CHECKING:
    from .estimators import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

    # It is not in `__all__`, since `from nearvote import *` would then hide the builtin.
    from .local import open as open


def __getattr__(name: str) -> object:
    """Import a public name when it is first used. Only the estimators need scikit-learn."""
    if name == "open":
        from .local import open

        return open
    if name in __all__:
        from . import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

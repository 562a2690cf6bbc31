"""scikit-learn's neighbours estimators, on a model in this process.

They need the `sklearn` extra. Their attributes are pickled by name, so none may be renamed.
"""

from .supervised import KNeighborsClassifier, KNeighborsRegressor
from .unsupervised import NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]

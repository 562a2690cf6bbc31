"""What the examples share: the server's address, and scores beside two simpler models."""

import os
import sys

from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score, mean_absolute_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SERVER = os.environ.get("NEARVOTE_SERVER", "127.0.0.1:50051")


def compare(predicted, X, y, X_test, y_test, regress=False):
    """Print the scores, and exit unless `predicted` beats the baseline. The rows hold numbers."""
    if regress:
        name = "mean absolute error"
        score = mean_absolute_error
        sign = -1
        trivial = DummyRegressor(strategy="median")
        linear = LinearRegression()
    else:
        name = "balanced accuracy"
        score = balanced_accuracy_score
        sign = 1
        trivial = DummyClassifier()
        linear = LogisticRegression(class_weight="balanced", max_iter=1000)
    rivals = (
        make_pipeline(StandardScaler(), model).fit(X, y).predict(X_test)
        for model in (trivial, linear)
    )
    ours, baseline, by_line = (score(y_test, guesses) for guesses in (predicted, *rivals))
    print(
        f"{name}: nearvote {ours:,.3f}, linear model {by_line:,.3f},",
        f"trivial baseline {baseline:,.3f}",
    )
    if sign * ours <= sign * baseline:
        sys.exit("the baseline was not beaten")

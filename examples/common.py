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
    """`X` and `X_test` hold numbers. Exits with an error unless `predicted` beats the trivial baseline."""
    if regress:
        name, score, sign = "mean absolute error", mean_absolute_error, -1
        trivial, linear = DummyRegressor(strategy="median"), LinearRegression()
    else:
        name, score, sign = "balanced accuracy", balanced_accuracy_score, 1
        trivial, linear = (
            DummyClassifier(),
            LogisticRegression(class_weight="balanced", max_iter=1000),
        )
    rivals = (
        make_pipeline(StandardScaler(), model).fit(X, y).predict(X_test)
        for model in (trivial, linear)
    )
    ours, baseline, by_line = (score(y_test, guesses) for guesses in (predicted, *rivals))
    print(
        f"{name}: nearvote {ours:,.3f}, linear model {by_line:,.3f}, trivial baseline {baseline:,.3f}"
    )
    if sign * ours <= sign * baseline:
        sys.exit("the baseline was not beaten")

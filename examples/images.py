"""Handwritten digits from their pixels, abstaining on an image that is no digit."""

import numpy as np
from common import SERVER, compare
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from nearvote_client import Client

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
noise = np.random.default_rng(0).integers(0, 17, (1, 64))

with Client(SERVER) as client:
    model = client.fit("digits", X, y, k=3, weights="distance", replace=True)
    print("Noise:", model.decide(noise, abstain=0.999).errors[0].reason)
    compare(model.predict(X_test), X, y, X_test, y_test)

"""Customer segments, with k and the weighting chosen by leaving each customer out in turn."""

from common import SERVER, compare
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

from nearvote_client import Client

customers, segments = make_classification(
    4000, 6, n_informative=5, n_redundant=1, n_classes=4, flip_y=0.1, random_state=0
)
X, X_test, y, y_test = train_test_split(customers, segments, random_state=0)

with Client(SERVER) as client:
    model = client.fit("segments", X, y, scale="standard", replace=True)
    report = model.tune(k=range(1, 51), weights="all")
    print(
        f"k = {report.best_k} with {report.best.weights} weights: accuracy {report.best.score:.3f}"
    )
    print(f"k = 1 would give {report.scores[1]:.3f}")
    model.configure(k=report.best_k, weights=report.best.weights)
    compare(model.predict(X_test), X, y, X_test, y_test)

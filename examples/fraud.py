"""A rare class: without class weights, the honest majority outvotes most fraud."""

from common import SERVER, compare
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

from nearvote_client import Client

payments, labels = make_classification(
    30_000, 8, n_informative=6, weights=[0.98], flip_y=0, random_state=1
)
X, X_test, y, y_test = train_test_split(payments, labels == 1, random_state=0)

with Client(SERVER) as client:
    model = client.fit("fraud", X, y, k=25, class_weights="balanced", replace=True)
    for class_weights in ("none", "balanced"):
        flagged = model.predict(X_test, class_weights=class_weights)
        caught = flagged[y_test].mean()
        false_alarms = flagged[~y_test].mean()
        print(
            f"class weights {class_weights}: catches {caught:.0%} of fraud,",
            f"and flags {false_alarms:.1%} of the rest",
        )

compare(flagged, X, y, X_test, y_test)

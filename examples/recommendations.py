"""More like this: the wines nearest to a stored one, among all of them and among those in stock."""

import numpy as np
from common import SERVER
from sklearn.datasets import load_wine

from nearvote_client import Client

wines = load_wine(as_frame=True)
ids = [f"wine-{number}" for number in wines.data.index]
in_stock = np.arange(len(ids)) % 3 == 0

with Client(SERVER) as client:
    model = client.fit(
        "wines", wines.data, wines.target, ids=ids, attributes={"in_stock": in_stock}, replace=True
    )
    print("Like wine-7:", *model.more_like(["wine-7"], k=3)[1][0])
    print("Of those in stock:", *model.more_like(["wine-7"], k=3, where={"in_stock": True})[1][0])

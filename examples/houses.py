"""House prices as the median of comparable sales, with 90% intervals. The sales are generated."""

import numpy as np
import pandas as pd
from common import SERVER, compare

from nearvote_client import Client

random = np.random.default_rng(0)
n = 6000
houses = pd.DataFrame({"east": random.normal(0, 5, n), "north": random.normal(0, 5, n)})
houses["area"] = random.lognormal(4.6, 0.3, n).round()
per_square_metre = 2000 + 4000 * np.exp(-np.hypot(houses.east, houses.north) / 5)
prices = (houses.area * per_square_metre * random.lognormal(0, 0.1, n)).round(-3)
sold = houses[:5000]
sold_for = prices[:5000]
listed = houses[5000:]
worth = prices[5000:]

with Client(SERVER) as client:
    model = client.fit(
        "houses", sold, sold_for, task="regress", k="auto", aggregate="median", replace=True
    )
    valued = model.decide(listed, coverage=0.9).checked()

low, high = valued.intervals.T
print(
    f"The first is worth about {valued.predictions[0]:,.0f},",
    f"and probably {low[0]:,.0f} to {high[0]:,.0f}.",
)
print(f"The intervals hold {worth.between(low, high).mean():.1%} of the true prices.")
compare(valued.predictions, sold, sold_for, listed, worth, regress=True)

"""Loan decisions with stated reasons, from a generated table with text and empty cells."""

import numpy as np
import pandas as pd
from common import SERVER, compare

from nearvote_client import Client

random = np.random.default_rng(0)
n = 12_000
loans = pd.DataFrame(
    {
        "income": random.lognormal(10.8, 0.4, n).round(-2),
        "amount": random.lognormal(9.6, 0.6, n).round(-2),
        "years_employed": random.integers(0, 25, n).astype(float),
        "home": random.choice(["rent", "mortgage", "own"], n),
    }
)
risk = (
    6 * loans.amount / loans.income
    - 0.12 * loans.years_employed
    + (loans.home == "rent")
    + random.logistic(size=n)
)
outcome = pd.Series(np.where(risk > 2.5, "refused", "granted"), name="decision")
loans.loc[random.random(n) < 0.05, "years_employed"] = None
past = loans[:10_000]
new = loans[10_000:]

with Client(SERVER) as client:
    model = client.fit(
        "loans", past, outcome[:10_000], k=25, class_weights="balanced", replace=True
    )
    decisions = model.predict(new)
    for explanation in model.explain(new[decisions == "refused"][:2]):
        print(explanation, end="\n\n")

numbers = pd.get_dummies(loans).fillna(past.years_employed.median())
compare(decisions, numbers[:10_000], outcome[:10_000], numbers[10_000:], outcome[10_000:])

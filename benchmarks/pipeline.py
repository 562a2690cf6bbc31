"""What users build today for a raw table: scikit-learn's impute, one-hot, scale and kNN steps."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def pipeline(task: str = "classify", algorithm: str = "auto") -> Pipeline:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot)
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (words, make_column_selector(dtype_exclude="number")),
    )
    kind = KNeighborsClassifier if task == "classify" else KNeighborsRegressor
    return make_pipeline(columns, kind(algorithm=algorithm, n_jobs=-1))


def customers(n_rows: int, seed: int) -> pd.DataFrame:
    """Six numbers and four categories, with 2% of two columns empty."""
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        generator.standard_normal((n_rows, 6)).round(3), columns=[f"n{i}" for i in range(6)]
    )
    score = table["n0"] * table["n1"] + table["n2"] + generator.standard_normal(n_rows) / 2
    for size in (2, 4, 7, 12):
        codes = generator.zipf(1.5, n_rows) % size
        table[f"c{size}"] = np.array([f"kind {i}" for i in range(size)], object)[codes]
        score = score + codes % 2 - 0.5
    for name in ("n3", "c4"):
        table[name] = table[name].mask(generator.random(n_rows) < 0.02)
    return table.assign(outcome=np.where(score > 0, "stays", "leaves"))

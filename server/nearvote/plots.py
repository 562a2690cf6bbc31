"""Pictures of a model, from a client's handle on it. Each returns a Matplotlib figure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from nearvote_client import Evaluation, InvalidInputError, Model, Tuning
from nearvote_client.tables import match_names
from nearvote_client.wire import Array, Table

_GRID, _POINTS, _MOST_CLASSES = 140, 1000, 20
_ERRORS = {
    "accuracy": "error rate",
    "balanced_accuracy": "balanced error rate",
    "f1": "1 − F1",
    "roc_auc": "1 − ROC AUC",
    "r2": "1 − R²",
}


def _axes(title: str) -> tuple[Figure, Any]:
    axes = (figure := Figure((7.5, 5.2), dpi=120, layout="constrained")).subplots()
    axes.set_title(_literal(title))
    return figure, axes


def _literal(text: object) -> str:
    """Matplotlib would read what lies between dollar signs as a formula, and XML forbids control characters."""
    return "".join(c if c.isprintable() else " " for c in str(text)[:90]).replace("$", r"\$")


def error_curve(held_out: Tuning, training: Tuning, title: str = "Error against k") -> Figure:
    figure, axes = _axes(title)

    def as_error(scores: Any) -> Any:
        return 1 - np.array(scores) if held_out.scoring in _ERRORS else np.array(scores)

    ks, errors, spread = (
        list(held_out.scores),
        as_error(list(held_out.scores.values())),
        list(held_out.errors.values()),
    )
    axes.plot(ks, errors, "o-", markersize=3, label="held out, with its standard error")
    axes.fill_between(ks, errors - spread, errors + spread, alpha=0.15, linewidth=0)
    axes.plot(
        list(training.scores),
        as_error(list(training.scores.values())),
        "o-",
        markersize=3,
        label="training",
    )
    axes.axhline(
        as_error(held_out.baseline), color="grey", linestyle="--", label="trivial baseline"
    )
    axes.plot(
        held_out.best_k,
        as_error(held_out.best.score),
        "k*",
        markersize=13,
        label=f"best: k = {held_out.best_k}",
    )
    axes.set(xlabel="k", ylabel=_ERRORS.get(held_out.scoring, held_out.scoring.replace("_", " ")))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def confusion(evaluation: Evaluation) -> Figure:
    """For regression, the predicted values against the actual ones."""
    if not evaluation.classes:
        return _predicted_against_actual(evaluation)
    rows, counts = evaluation.classes["rows"], evaluation.confusion_counts
    shown = np.sort(np.argsort(-rows, kind="stable")[:_MOST_CLASSES])
    matrix = np.zeros((len(shown),) * 2, np.int64)
    is_shown = np.isin(counts["actual"], shown) & np.isin(counts["predicted"], shown)
    cells = tuple(
        np.searchsorted(shown, counts[side][is_shown]) for side in ("actual", "predicted")
    )
    matrix[cells] = counts["count"][is_shown]
    note = f", the {len(shown)} commonest of {len(rows):,} classes" * (len(shown) < len(rows))
    figure, axes = _axes(f"{evaluation.target}: accuracy {evaluation.scores['accuracy']:.1%}{note}")
    shares = matrix / np.maximum(rows[shown], 1)[:, None]
    figure.colorbar(
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the actual class"
    )
    for (down, across), count in np.ndenumerate(matrix):
        color, size = "white" if shares[down, across] > 0.55 else "black", min(12, 110 / len(shown))
        if count or len(shown) < 8:
            axes.text(across, down, f"{count:,}", ha="center", va="center", color=color, size=size)
    labels = [_literal(label)[:24] for label in evaluation.classes["label"][shown]]
    slant = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 40 else {}
    axes.set_xticks(range(len(shown)), labels, **slant)
    axes.set_yticks(range(len(shown)), labels)
    axes.set(xlabel="predicted", ylabel="actual")
    return figure


def _predicted_against_actual(evaluation: Evaluation) -> Figure:
    figure, axes = _axes(f"{evaluation.target}: R² {evaluation.scores['r2']:.3f}")
    actual = evaluation.cases["actual"]
    axes.scatter(
        actual, evaluation.cases["predicted"], s=8, alpha=0.4, linewidths=0, rasterized=True
    )
    axes.axline((actual.mean(),) * 2, slope=1, color="grey", linestyle="--")
    axes.set(xlabel="actual", ylabel="predicted")
    return figure


def regions(
    model: Model,
    x: str | None = None,
    y: str | None = None,
    query: Any = None,
    k: int | None = None,
) -> Figure:
    """The decisions over two features. The others keep the values of the query, which is one row, or typical ones."""
    info, sample = model.info(), model.rows(sample=_POINTS)
    if info.pca:
        raise InvalidInputError(
            "a model with pca holds only the components, so its regions cannot be drawn"
        )
    target, columns = next(iter(info.targets)), _by_column(sample.features)
    x, y = _choose_axes(columns, x, y)
    explanation = None if query is None else model.explain(query, k=k)[0]
    fixed = (
        explanation.values
        if explanation
        else {name: _typical(column) for name, column in columns.items()}
    )
    marked = (
        [explanation.values, *(each.values for each in explanation.neighbors)]
        if explanation
        else []
    )
    across, up = (_span(columns[name], [values[name] for values in marked]) for name in (x, y))
    grid = {name: np.repeat(np.array([value]), _GRID**2, axis=0) for name, value in fixed.items()}
    grid[x], grid[y] = (part.ravel() for part in np.meshgrid(across, up))
    decided = model.decide(grid, k=k).targets[target].reshape(_GRID, _GRID)

    held = (
        ""
        if len(columns) == 2
        else ", other features as in the query"
        if explanation
        else ", other features typical"
    )
    figure, axes = _axes(f"{target} with k = {k or info.k}{held}")
    values, handles, style = sample.targets[target], list[Any](), dict[str, Any]()
    if info.targets[target] == "classify":
        labels, positions = np.unique(
            np.concatenate([values, decided.ravel()]), return_inverse=True
        )
        values, decided = positions[: len(values)], positions[len(values) :].reshape(decided.shape)
        colors = [
            colormaps["tab10" if len(labels) <= 10 else "tab20"](i % _MOST_CLASSES)
            for i in range(len(labels))
        ]
        style = {"cmap": ListedColormap(colors), "vmin": -0.5, "vmax": len(labels) - 0.5}
        handles = [
            Line2D([], [], marker="o", ls="", color=c, label=f" {_literal(label)}")
            for c, label in zip(colors, labels, strict=True)
        ]
    else:
        style = dict(zip(("vmin", "vmax"), np.quantile(values, [0.02, 0.98]), strict=True))
    axes.pcolormesh(across, up, decided, alpha=0.3, rasterized=True, **style)
    points = axes.scatter(columns[x], columns[y], c=values, s=9, linewidths=0, **style)
    if not handles:
        figure.colorbar(points, label=_literal(target))
    handles = handles[:_MOST_CLASSES] + (_mark(axes, marked, x, y) if marked else [])
    axes.set(xlabel=_literal(x), ylabel=_literal(y), xlim=across[[0, -1]], ylim=up[[0, -1]])
    if handles:
        figure.legend(handles=handles, loc="outside right center", frameon=False)
    return figure


def _mark(axes: Any, marked: list[dict[str, Any]], x: str, y: str) -> list[Any]:
    (query_x, *xs), (query_y, *ys) = ([values[name] for values in marked] for name in (x, y))
    for ends in zip(xs, ys, strict=True):
        axes.plot([query_x, ends[0]], [query_y, ends[1]], color="black", linewidth=0.6)
    rings = axes.scatter(xs, ys, s=55, facecolors="none", edgecolors="black", label="neighbours")
    return [
        axes.scatter(
            query_x,
            query_y,
            s=190,
            marker="*",
            c="white",
            edgecolors="black",
            zorder=3,
            label="query",
        ),
        rings,
    ]


def _by_column(features: Table) -> Table:
    return (
        {str(i): column for i, column in enumerate(features[""].T)} if "" in features else features
    )


def _choose_axes(columns: Mapping[str, Array], x: str | None, y: str | None) -> tuple[str, str]:
    numeric = [
        name for name, column in columns.items() if column.ndim == 1 and column.dtype.kind == "f"
    ]
    matched = match_names([name for name in (x, y) if name], numeric)
    for name in {x, y} - {None, *matched}:
        raise InvalidInputError(
            f"{name!r} is not a numeric feature; choose from {', '.join(numeric[:30])}"
        )
    varied = iter(
        sorted(
            set(numeric) - set(matched.values()),
            key=lambda n: (len(np.unique(columns[n])) < 10, numeric.index(n)),
        )
    )
    first, second = (matched[name] if name else next(varied, "") for name in (x, y))
    if not (first and second) or first == second:
        raise InvalidInputError("regions need two different numeric features")
    return first, second


def _typical(column: Array) -> Any:
    present = (
        column[(column == column) & (column != np.array(None))] if column.ndim == 1 else column
    )
    if column.dtype != object:
        return np.sort(present, axis=0)[len(present) // 2] if len(present) else None
    words, counts = np.unique(present, return_counts=True)
    return words[counts.argmax()] if len(words) else None


def _span(column: Array, marked: list[float]) -> Array:
    """Outliers are left off, or the rest would shrink to a corner."""
    ends = [*np.nanquantile(column, [0.01, 0.99]), *marked]
    low, high = np.nanmin(ends), np.nanmax(ends)
    margin = 0.05 * (high - low) or 0.5
    return np.asarray(np.linspace(low - margin, high + margin, _GRID))

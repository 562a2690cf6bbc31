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

_GRID_STEPS = 140
_SAMPLED_ROWS = 1000
_MOST_CLASSES = 20
_ERROR_NAMES = frozendict(
    accuracy="error rate",
    balanced_accuracy="balanced error rate",
    f1="1 − F1",
    roc_auc="1 − ROC AUC",
    r2="1 − R²",
)
"""What one minus the score is called, for the scores in which higher is better."""


def _new_figure(title: str) -> tuple[Figure, Any]:
    figure = Figure((7.5, 5.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.set_title(_literal(title))
    return figure, axes


def _literal(text: object) -> str:
    """Return text that is safe to draw.

    Matplotlib reads what lies between dollar signs as a formula, and SVG forbids control codes.
    """
    printable = "".join(letter if letter.isprintable() else " " for letter in str(text)[:90])
    return printable.replace("$", r"\$")


def error_curve(held_out: Tuning, training: Tuning, title: str = "Error against k") -> Figure:
    """Draw the held-out and the training error for each k, with the best k and the baseline."""
    figure, axes = _new_figure(title)
    scoring = held_out.scoring

    def as_error(scores: Any) -> Any:
        return 1 - np.array(scores) if scoring in _ERROR_NAMES else np.array(scores)

    ks = list(held_out.scores)
    errors = as_error(list(held_out.scores.values()))
    spread = list(held_out.errors.values())
    axes.plot(ks, errors, "o-", markersize=3, label="held out, with its standard error")
    axes.fill_between(ks, errors - spread, errors + spread, alpha=0.15, linewidth=0)

    training_errors = as_error(list(training.scores.values()))
    axes.plot(list(training.scores), training_errors, "o-", markersize=3, label="training")
    baseline = as_error(held_out.baseline)
    axes.axhline(baseline, color="grey", linestyle="--", label="trivial baseline")
    best_k = held_out.best_k
    best_error = as_error(held_out.best.score)
    axes.plot(best_k, best_error, "k*", markersize=13, label=f"best: k = {best_k}")

    axes.set(xlabel="k", ylabel=_ERROR_NAMES.get(scoring, scoring.replace("_", " ")))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def confusion(evaluation: Evaluation) -> Figure:
    """Draw the confusion matrix, or for regression the predicted values against the actual."""
    if not evaluation.classes:
        return _predicted_against_actual(evaluation)
    class_sizes = evaluation.classes["rows"]
    commonest_first = np.argsort(-class_sizes, kind="stable")
    shown = np.sort(commonest_first[:_MOST_CLASSES])
    matrix = _confusion_matrix(evaluation.confusion_counts, shown)
    shares = matrix / np.maximum(class_sizes[shown], 1)[:, None]

    title = f"{evaluation.target}: accuracy {evaluation.scores['accuracy']:.1%}"
    if len(shown) < len(class_sizes):
        title += f", the {len(shown)} commonest of {len(class_sizes):,} classes"
    figure, axes = _new_figure(title)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the actual class")
    size = min(12, 110 / len(shown))
    for (row, column), count in np.ndenumerate(matrix):
        if count or len(shown) < 8:
            color = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=color, size=size)

    labels = [_literal(label)[:24] for label in evaluation.classes["label"][shown]]
    slant = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 40 else {}
    axes.set_xticks(range(len(shown)), labels, **slant)
    axes.set_yticks(range(len(shown)), labels)
    axes.set(xlabel="predicted", ylabel="actual")
    return figure


def _confusion_matrix(counts: Table, shown: Array) -> Array:
    """Return the counts (actual, predicted) among the classes `shown`, whose numbers rise."""
    is_shown = np.isin(counts["actual"], shown) & np.isin(counts["predicted"], shown)
    rows = np.searchsorted(shown, counts["actual"][is_shown])
    columns = np.searchsorted(shown, counts["predicted"][is_shown])
    matrix = np.zeros((len(shown), len(shown)), np.int64)
    matrix[rows, columns] = counts["count"][is_shown]
    return matrix


def _predicted_against_actual(evaluation: Evaluation) -> Figure:
    figure, axes = _new_figure(f"{evaluation.target}: R² {evaluation.scores['r2']:.3f}")
    actual = evaluation.cases["actual"]
    predicted = evaluation.cases["predicted"]
    axes.scatter(actual, predicted, s=8, alpha=0.4, linewidths=0, rasterized=True)
    axes.axline((actual.mean(), actual.mean()), slope=1, color="grey", linestyle="--")
    axes.set(xlabel="actual", ylabel="predicted")
    return figure


def regions(
    model: Model,
    x: str | None = None,
    y: str | None = None,
    query: Any = None,
    k: int | None = None,
) -> Figure:
    """Draw the model's decisions over two features, and a sample of its rows.

    The other features keep typical values. Given a `query` of one row, they keep that row's values
    instead, and it is drawn with its neighbours.
    """
    info = model.info()
    sample = model.rows(sample=_SAMPLED_ROWS)
    if info.pca:
        raise InvalidInputError(
            "a model with pca holds only the components, so its regions cannot be drawn"
        )
    target = next(iter(info.targets))
    columns = _by_column(sample.features)
    x, y = _choose_axes(columns, x, y)

    marked_rows = []  # The query, and then its neighbours.
    if query is None:
        fixed = {name: _typical(column) for name, column in columns.items()}
        note = ", other features typical"
    else:
        explanation = model.explain(query, k=k)[0]
        fixed = explanation.values
        marked_rows = [fixed, *(neighbor.values for neighbor in explanation.neighbors)]
        note = ", other features as in the query"
    marked_x = [row[x] for row in marked_rows]
    marked_y = [row[y] for row in marked_rows]
    x_steps = _grid_steps(columns[x], marked_x)
    y_steps = _grid_steps(columns[y], marked_y)

    grid = {name: np.repeat([value], _GRID_STEPS**2, axis=0) for name, value in fixed.items()}
    grid_x, grid_y = np.meshgrid(x_steps, y_steps)
    grid[x] = grid_x.ravel()
    grid[y] = grid_y.ravel()
    decided = model.decide(grid, k=k).targets[target]
    actual = sample.targets[target]

    title = f"{target} with k = {k or info.k}"
    figure, axes = _new_figure(title + note if len(columns) > 2 else title)
    is_classifier = info.targets[target] == "classify"
    if is_classifier:
        labels, positions = np.unique(np.concatenate([actual, decided]), return_inverse=True)
        actual, decided = np.split(positions, [len(actual)])
        style, handles = _class_colors(labels)
    else:
        low, high = np.quantile(actual, [0.02, 0.98])
        style = {"vmin": low, "vmax": high}
        handles = []
    decided = decided.reshape(_GRID_STEPS, _GRID_STEPS)
    axes.pcolormesh(x_steps, y_steps, decided, alpha=0.3, rasterized=True, **style)
    points = axes.scatter(columns[x], columns[y], c=actual, s=9, linewidths=0, **style)
    if not is_classifier:
        figure.colorbar(points, label=_literal(target))
    if marked_rows:
        handles += _mark_query(axes, marked_x, marked_y)
    axes.set(xlabel=_literal(x), ylabel=_literal(y), xlim=x_steps[[0, -1]], ylim=y_steps[[0, -1]])
    if handles:
        figure.legend(handles=handles, loc="outside right center", frameon=False)
    return figure


def _class_colors(labels: Array) -> tuple[dict[str, Any], list[Any]]:
    """Return the arguments that colour the positions of classes, and the entries of a legend."""
    palette = colormaps["tab10" if len(labels) <= 10 else "tab20"]
    colors = [palette(i % _MOST_CLASSES) for i in range(len(labels))]
    style = {"cmap": ListedColormap(colors), "vmin": -0.5, "vmax": len(labels) - 0.5}
    # The space keeps a label that starts with an underscore from being hidden.
    handles = [
        Line2D([], [], marker="o", ls="", color=color, label=f" {_literal(label)}")
        for color, label in zip(colors, labels, strict=True)
    ]
    return style, handles[:_MOST_CLASSES]


def _mark_query(axes: Any, xs: list[float], ys: list[float]) -> list[Any]:
    """Draw the first point as a star joined to the others, and return the entries of a legend."""
    query_x, *neighbor_xs = xs
    query_y, *neighbor_ys = ys
    for x, y in zip(neighbor_xs, neighbor_ys, strict=True):
        axes.plot([query_x, x], [query_y, y], color="black", linewidth=0.6)
    rings = axes.scatter(
        neighbor_xs, neighbor_ys, s=55, facecolors="none", edgecolors="black", label="neighbours"
    )
    star = axes.scatter(
        query_x, query_y, s=190, marker="*", c="white", edgecolors="black", zorder=3, label="query"
    )
    return [star, rings]


def _by_column(features: Table) -> Table:
    """Return the features by name. The columns of a bare matrix are named "0" and up."""
    if "" not in features:
        return features
    return {str(i): column for i, column in enumerate(features[""].T)}


def _choose_axes(columns: Mapping[str, Array], x: str | None, y: str | None) -> tuple[str, str]:
    """Return the features for the two axes: those that were asked for, or the first suitable."""
    numeric = [
        name for name, column in columns.items() if column.ndim == 1 and column.dtype.kind == "f"
    ]
    matched = match_names([name for name in (x, y) if name], numeric)
    for name in (x, y):
        if name is not None and name not in matched:
            raise InvalidInputError(
                f"{name!r} is not a numeric feature; choose from {', '.join(numeric[:30])}"
            )

    def has_few_values(name: str) -> bool:
        return len(np.unique(columns[name])) < 10

    unused = [name for name in numeric if name not in matched.values()]
    defaults = iter(sorted(unused, key=has_few_values))
    first = matched[x] if x else next(defaults, "")
    second = matched[y] if y else next(defaults, "")
    if not (first and second) or first == second:
        raise InvalidInputError("regions need two different numeric features")
    return first, second


def _typical(column: Array) -> Any:
    """Return the commonest word or the median of a column, or None if it has no values."""
    if column.ndim == 1:
        is_present = (column == column) & (column != np.array(None))  # NaN is not equal to itself.
        column = column[is_present]
    if not len(column):
        return None
    if column.dtype == object:
        words, counts = np.unique(column, return_counts=True)
        return words[counts.argmax()]
    return np.sort(column, axis=0)[len(column) // 2]


def _grid_steps(column: Array, marked: list[float]) -> Array:
    """Return even steps along one axis, which cover the marked values and most of the column."""
    # Outliers are left off, or the rest would shrink to a corner.
    ends = [*np.nanquantile(column, [0.01, 0.99]), *marked]
    low = np.nanmin(ends)
    high = np.nanmax(ends)
    margin = 0.05 * (high - low) or 0.5
    return np.asarray(np.linspace(low - margin, high + margin, _GRID_STEPS))

"""The path of one request: encode its rows, search, and predict.

`run_query` takes the steps in order. batch.py takes the same steps for several requests at once.
"""

from collections.abc import Iterator

import numpy as np

from nearvote_client.errors import AbstainedError, NoNeighborsError, RowError
from nearvote_client.where import check_lengths, for_rows
from nearvote_client.wire import TEXT, Array, Table, row_blocks, take_rows
from nearvote_kernels import NO_ROW, Queries

from ..features.encoder import QueryRows
from ..features.filters import as_filter
from ..prediction.predictor import Predictor
from ..prediction.vote import quantiles
from ..snapshot.snapshot import Search, SearchResult, Snapshot
from .explanation import Explainer
from .request import Request, Result, errors_in

_CELLS_AT_ONCE = 1 << 20
_NO_NEIGHBORS = "no neighbours: no training row passed the filters and the radius"


def run_query(request: Request, search: Search = Snapshot.search) -> Iterator[Result]:
    """Answer a request in blocks of rows, so that memory does not grow with its size.

    There is at least one block, even for no rows.
    """
    snapshot = request.snapshot
    k = request.n_searched
    searched_at_once = _CELLS_AT_ONCE // (k * len(snapshot.definition.fields))
    predicted_at_once = _CELLS_AT_ONCE // request.cells_per_row()

    encoded = encode_rows(request)
    for block in row_blocks(request.n_rows, searched_at_once):
        found = search(snapshot, sound_queries(request, encoded, block), k)
        found = restore_bad_rows(encoded, block, found)
        for part in row_blocks(block.stop - block.start, predicted_at_once):
            rows = slice(block.start + part.start, block.start + part.stop)
            yield predict(request, encoded, rows, found.take(part), search)


def encode_rows(request: Request) -> QueryRows:
    """Turn the request's rows into numbers. A bad row keeps its place, and gets a fault."""
    if isinstance(request.rows, dict):
        encoded = request.snapshot.definition.encoder.query_rows(request.rows)
    else:
        encoded = _stored_rows(request.snapshot, request.rows)
    encoded.faults.update(request.rejected)
    for column, tests in request.conditions.items():
        check_lengths(column, tests, request.n_rows)
    return encoded


def _stored_rows(snapshot: Snapshot, ids: Array) -> QueryRows:
    locations = snapshot.find(snapshot.definition.as_ids(ids))
    unknown = np.flatnonzero(locations.rows == NO_ROW).tolist()
    faults = {row: f"there is no row with the id {ids.item(row)!r:.80}" for row in unknown}
    return QueryRows(snapshot.at(locations, "values"), snapshot.at(locations, "codes"), faults, {})


def _queries(request: Request, encoded: QueryRows, rows: slice) -> Queries:
    definition = request.snapshot.definition
    ranges = None
    if request.conditions:
        conditions = for_rows(request.conditions, rows)
        ranges = as_filter(conditions, definition.fields, rows.stop - rows.start)
    radius = request.options.radius
    limit = None if radius is None else definition.space.highest_key(radius)
    return Queries(encoded.values[rows], encoded.codes[rows], ranges, limit)


def _sound_rows(encoded: QueryRows, rows: slice) -> Array:
    """Return the positions, within a block, of the rows that have no fault."""
    return np.delete(np.arange(rows.stop - rows.start), list(errors_in(encoded.faults, rows)))


def sound_queries(request: Request, encoded: QueryRows, rows: slice) -> Queries:
    """Return what the kernels search for: a block's rows, without the bad ones."""
    queries = _queries(request, encoded, rows)
    return queries[_sound_rows(encoded, rows)] if encoded.faults else queries


def restore_bad_rows(encoded: QueryRows, rows: slice, found: SearchResult) -> SearchResult:
    """Give each bad row of a block its place again, with no neighbours."""
    if not encoded.faults:
        return found
    return found.spread(_sound_rows(encoded, rows), rows.stop - rows.start)


def predict(
    request: Request, encoded: QueryRows, rows: slice, found: SearchResult, search: Search
) -> Result:
    """Answer a block of rows from their neighbours. `found` is (rows, request.n_searched).

    Only an explanation may need to `search` again.
    """
    snapshot = request.snapshot
    definition = snapshot.definition
    options = request.options

    own_sequence = None
    if not isinstance(request.rows, dict):
        own_sequence = snapshot.sequence_at(snapshot.find(definition.as_ids(request.rows[rows])))
        found = found.without(found.sequence == own_sequence[:, None], request.n_searched - 1)
    wider = found
    if options.explain is not None:
        found = wider.take(np.s_[:, : request.settings.k])
    distances = definition.space.distances(found.keys)

    result = Result(len(distances), _unanswered(distances, errors_in(encoded.faults, rows)))
    for kind, flags in encoded.flags.items():
        if flags:
            result.tables[kind] = take_rows(flags, rows)
    if options.with_neighbors:
        found.ids[distances == np.inf] = "" if found.ids.dtype == TEXT else -1
        result.arrays |= {"distances": distances, "ids": found.ids}
    if request.calibration and (options.with_novelty or options.abstain):
        _add_novelty(result, request.calibration.novelty(distances), options.abstain)
    if options.with_query_values:
        result.tables["query_values"] = _query_values(snapshot, encoded, rows)
    if not options.with_predictions:
        return result

    predictors = []
    for column, target in enumerate(definition.targets):
        predictors.append(snapshot.predictor(column, found, distances, request.settings))
        _add_prediction(result, request, target.name, predictors[-1])
    if options.explain is not None:
        column = definition.target_column(options.explain)
        queries = _queries(request, encoded, rows)
        explainer = Explainer(snapshot, column, queries, found, predictors[column])
        result.tables |= explainer.tables(wider, search, own_sequence)
    return result


def _unanswered(distances: Array, errors: dict[int, RowError]) -> dict[int, RowError]:
    """Return an error for each row with no neighbours: its own, if it has one."""
    lonely = (distances[:, 0] == np.inf).nonzero()[0].tolist()
    return {row: errors.get(row) or NoNeighborsError(row, _NO_NEIGHBORS) for row in lonely}


def _add_novelty(result: Result, novelty: Array, abstain: float | None) -> None:
    result.arrays["novelty"] = novelty
    if abstain is None:
        return
    for row in np.flatnonzero(novelty >= abstain).tolist():
        reason = (
            f"abstained: it is further from its neighbours than {novelty[row]:.1%}"
            " of the training rows are"
        )
        result.errors[row] = AbstainedError(row, reason)
    result.errors = dict(sorted(result.errors.items()))


def _query_values(snapshot: Snapshot, encoded: QueryRows, rows: slice) -> Table:
    """Return the rows as they were used, in the caller's units."""
    encoder = snapshot.definition.encoder
    table = encoder.decode(encoded.values[rows], encoded.codes[rows])
    # An unseen category has no code, so take the words that were sent.
    for feature, words in zip(encoder.schema.categories, encoded.categories, strict=False):
        table[feature.name] = words._replace(positions=words.positions[rows]).cells()
    return table


def _add_prediction(result: Result, request: Request, target: str, predictor: Predictor) -> None:
    options = request.options
    if predictor.classes:
        labels = predictor.classes.labels
        predictions = labels[predictor.vote.winners]
        result.put("tied", target, predictor.vote.tied)
        if options.with_probabilities:
            result.put("probabilities", target, predictor.vote.probabilities(len(labels)))
    else:
        predictions = predictor.estimates.copy()
        if options.quantiles:
            values = quantiles(predictor.values, predictor.weights, options.quantiles)
            result.put("quantiles", target, values)
    if result.errors:
        zero = np.zeros((), predictions.dtype)
        predictions[list(result.errors)] = {"O": "", "f": np.nan}.get(predictions.dtype.kind, zero)
    result.put("predictions", target, predictions)
    if request.calibration and options.coverage:
        covering = request.calibration.cover(target, predictor, options.coverage)
        result.put("sets" if predictor.classes else "intervals", target, covering)

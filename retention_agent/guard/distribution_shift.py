"""Measures how far the kept rows' distribution is from that of the whole source, for the report."""

import numpy as np

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.ledger.impact import Findings

_MAX_ROWS, _MAX_VALUES, _MAP_COLUMNS = 20_000, 2_000_000, 200
_BINS, _GRID = 10, 24


def measure_shift(data: EncodedSample, staying: Mask, column_scores: dict[str, float]) -> Findings:
    """Each column's shift and usefulness, and a map of the kept and the forgotten rows.

    Without a selector's `column_scores`, usefulness is how much of the target a column alone explains.
    """
    x, hot = data.x, data.sample.hot
    if not x.features or not hot.any():
        return Findings()
    max_rows = min(_MAX_ROWS, _MAX_VALUES // len(x.features))
    whole, kept = (
        rows[subsample(len(rows), max_rows)] for rows in (np.flatnonzero(hot), np.flatnonzero(staying))
    )
    shifts, explained = {}, {}
    for column, feature in enumerate(x.features):
        values = x.values[np.concatenate([whole, kept]), column]
        bins = _bins(values, values[: len(whole)], feature.kind == "category")
        before, after = (np.bincount(part, minlength=_BINS + 1) for part in np.split(bins, [len(whole)]))
        shifts[feature.name] = (
            float(np.abs(before / len(whole) - after / len(kept)).sum() / 2) if len(kept) else 1.0
        )
        if data.y is not None:
            explained[feature.name] = _variance_explained(bins[: len(whole)], data.y.rows(whole))
    ranked = {name: -value for name, value in column_scores.items() if not np.isnan(value)}
    # A column that few rows have may be a JSON key that names someone, and results outlive deletions.
    present = np.count_nonzero(~np.isnan(x.values[whole]), axis=0)
    min_present = max(len(whole) / 20, min(20, len(whole) / 2))
    rare = {
        feature.name for feature, count in zip(x.features, present, strict=True) if 0 < count < min_present
    }
    scores, shifts = (
        {k: v for k, v in named.items() if k not in rare} for named in (ranked or explained, shifts)
    )
    return Findings(_scaled_to_unit(scores), shifts, *_pca_grids(x.rows(whole), staying[whole]))


def _bins(values: Floats, whole: Floats, category: bool) -> Ints:
    """Each value's bin: a decile of `whole` or a common category. The last is for missing values."""
    present = whole[~np.isnan(whole)]
    if category or not len(present):
        edges = np.arange(_BINS - 1.0)
    else:
        edges = np.quantile(present, np.arange(1, _BINS) / _BINS, method="lower")
    return np.where(np.isnan(values), _BINS, np.searchsorted(edges, values))


def _variance_explained(bins: Ints, y: Labels) -> float:
    """The squared error that knowing the bin saves."""
    bins, labels = bins[y.known], y.values[y.known]
    if not len(bins):
        return 0.0
    sizes = np.maximum(np.bincount(bins, minlength=_BINS + 1), 1)
    if y.regression:
        return float((np.bincount(bins, labels - labels.mean(), _BINS + 1) ** 2 / sizes).sum())
    table = np.bincount(bins * y.classes + labels, minlength=len(sizes) * y.classes).reshape(len(sizes), -1)
    return float((table**2 / sizes[:, None]).sum() - (table.sum(axis=0) ** 2).sum() / len(bins))


def _scaled_to_unit(scores: dict[str, float]) -> dict[str, float]:
    values = np.array(list(scores.values()))
    finite = values[np.isfinite(values)]
    if not len(finite) or finite.min() == finite.max():
        return dict.fromkeys(scores, 1.0)
    return dict(zip(scores, np.clip((values - finite.min()) / np.ptp(finite), 0, 1).tolist(), strict=True))


def _pca_grids(x: Matrix, kept: Mask) -> list[tuple[tuple[int, ...], ...]]:
    """Counts of the kept and the other rows on a grid over the first two principal components."""
    x = x.columns(subsample(len(x.features), _MAP_COLUMNS))
    points = Dense.fit(x).transform(x).astype(float)
    points = np.pad(points, ((0, 0), (0, max(0, 2 - points.shape[1]))))
    plane = points @ np.linalg.eigh(points.T @ points)[1][:, :-3:-1]
    low, high = np.quantile(plane, [0.005, 0.995], axis=0)
    cells = np.clip((plane - low) / np.maximum(high - low, 1e-9) * _GRID, 0, _GRID - 1).astype(int)
    place = cells[:, 1] * _GRID + cells[:, 0]
    grids = (np.bincount(place[rows], minlength=_GRID**2).reshape(_GRID, _GRID) for rows in (kept, ~kept))
    return [tuple(map(tuple, grid.tolist())) for grid in grids]

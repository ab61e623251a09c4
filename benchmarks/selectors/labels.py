"""Accuracy of labels inferred from a few known ones, on wide data."""

import time
import warnings

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading

from benchmarks.pages import page, table
from benchmarks.selectors.trial import arrays
from retention_agent import make_selector

TITLE = "Few labels"

_DRAWS = {"digits": 5, "sylva": 2}
_SHARES = (0.01, 0.02, 0.05)
_METHODS = ("`multigraph`", "One anchor graph", "LabelSpreading")


def measure() -> str:
    cases = [(name, share) for name in _DRAWS for share in _SHARES]
    results = np.array(
        [np.mean([_trial(*case, seed) for seed in range(_DRAWS[case[0]])], axis=0) for case in cases]
    )
    mean = results.mean(axis=0)
    names = [*((name, f"{share:.0%}") for name, share in cases), ("mean", "")]
    lines = [
        [*name, *(f"{plain:.1f} ({balanced:.1f})" for plain, balanced, _ in result)]
        for name, result in zip(names, [*results, mean], strict=True)
    ]
    lines.append(["seconds", "", *mean[:, 2]])
    verdicts = (
        f"Against {other}, `multigraph` is ahead in {(results[:, 0, 0] > results[:, i, 0]).sum()} of "
        f"{len(cases)} cases, at {mean[0, 0] - mean[i, 0]:+.1f} points on average "
        f"({mean[0, 1] - mean[i, 1]:+.1f} balanced)."
        for i, other in ((1, "one anchor graph"), (2, "LabelSpreading"))
    )
    return page(
        "All but a share of each class's labels are hidden and then inferred, so this section has no folds: "
        f"the labels are drawn {_DRAWS['digits']} times on digits and {_DRAWS['sylva']} times on sylva. "
        "The figures are accuracy on the hidden labels, and in brackets balanced accuracy, which matters "
        "where one class is rare, as in sylva. The one anchor graph sees all columns. scikit-learn's "
        "LabelSpreading has its k-NN kernel and default options.",
        table(["Table", "Labels", *_METHODS], lines),
        " ".join(verdicts),
    )


def _trial(name: str, share: float, seed: int) -> list[list[float]]:
    """Hide all but `share` of the labels, and return each method's accuracy, balanced accuracy and
    seconds."""
    x, y = arrays(name)
    x, rng, hidden = StandardScaler().fit_transform(x), np.random.default_rng(seed), np.ones(len(y), bool)
    for rows in (np.flatnonzero(y == label) for label in np.unique(y)):
        hidden[rng.choice(rows, max(1, round(share * len(rows))), replace=False)] = False

    def graphs(**options: float) -> np.ndarray:
        selector = make_selector("multigraph", task="classification", random_state=seed, **options)
        return selector.fit(x, np.where(hidden, np.nan, y)).labels_

    def spreading() -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            return LabelSpreading(kernel="knn").fit(x, np.where(hidden, -1, y)).transduction_

    results = []
    for infer in (graphs, lambda: graphs(graphs=1, column_share=1), spreading):
        start = time.process_time()
        inferred, truth = infer()[hidden], y[hidden]
        seconds = time.process_time() - start
        results.append(
            [100 * np.mean(inferred == truth), 100 * balanced_accuracy_score(truth, inferred), seconds]
        )
    return results

"""Selectors beside imbalanced-learn and scikit-learn, and `auto` beside one fit of the guard's model."""

from statistics import geometric_mean

import numpy as np
import pyarrow.parquet as pq
from imblearn.under_sampling import CondensedNearestNeighbour, EditedNearestNeighbours
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.pages import page, table
from benchmarks.speed import made
from benchmarks.speed.bench import COLUMNS, Bench, against, timed
from benchmarks.tables import load
from retention_agent import make_selector
from retention_agent.features.boosting import fit_boosted_model
from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder


def _arrays(name: str, most: int, noise: float = 1e-3) -> tuple[np.ndarray, np.ndarray]:
    """Standardised numbers, with categories as codes. The noise breaks ties between distances."""
    frame, target = load(name)
    frame = frame.dropna().sample(frac=1, random_state=0)[:most]
    y = frame.pop(target).factorize()[0]
    x = np.column_stack([c if c.dtype.kind in "if" else c.factorize(sort=True)[0] for _, c in frame.items()])
    x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-9)
    return np.ascontiguousarray(x + np.random.default_rng(0).normal(0, noise, x.shape), np.float32), y


def _kept(selector: object, x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    seconds, _ = timed(lambda: selector.fit_resample(x, y))
    return seconds, np.isin(np.arange(len(x)), selector.sample_indices_)


def measure(bench: Bench) -> str:
    lines, ratios, agreements = [], [], []
    for name, most in (("letter", 20_000), ("shuttle", 58_000), ("fars", 101_000), ("flights", 150_000)):
        x, y = _arrays(name, bench.sized(most))
        _kept(make_selector("enn", scale=False), x[:5000], y[:5000])
        ours, kept = _kept(make_selector("enn", scale=False), x, y)
        theirs, expected = _kept(
            EditedNearestNeighbours(sampling_strategy="all", kind_sel="mode", n_jobs=-1), x, y
        )
        lines.append(
            against(f"`enn`, {name}, {len(x):,} x {x.shape[1]}", ours, "imbalanced-learn", theirs, None)
        )
        ratios.append(theirs / ours)
        agreements.append(f"{name} {np.mean(kept == expected):.2%}")
    mean = geometric_mean(ratios)
    lines.append(
        ["`enn`, geometric mean", "", "", "", f"{mean:.3g}x", f"10x: {'met' if mean >= 10 else '**missed**'}"]
    )

    x, y = _arrays("magic", bench.sized(4000))
    _kept(make_selector("cnn", scale=False), x[:200], y[:200])
    ours, theirs = (
        _kept(s, x, y)[0]
        for s in (make_selector("cnn", scale=False), CondensedNearestNeighbour(random_state=0))
    )
    lines.append(against(f"`cnn`, magic, {len(x):,} rows", ours, "imbalanced-learn", theirs, 100))

    for name in ("magic", "sylva", "fars", "flights"):
        x, _ = _arrays(name, bench.sized(400_000), noise=0)
        fits = (
            make_selector("pca", fraction=0.25).fit,
            make_pipeline(StandardScaler(), PCA()).fit,
            lambda x: PCA().fit((x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-9)),
        )
        ours, *peers = (min(timed(lambda fit=fit, x=x: fit(x))[0] for _ in range(5)) for fit in fits)
        lines.append(
            against(f"`pca`, {name}, {len(x):,} x {x.shape[1]}", ours, "scikit-learn", min(peers), 1)
        )
    return page(
        "Through `make_selector` on arrays, after imports and compilation, with all cores for both sides. "
        "`pca` standardises its input, so `PCA` follows NumPy or a `StandardScaler`, whichever is faster.",
        table(COLUMNS, lines),
        f"`enn` makes the same decision as imbalanced-learn for this share of rows: {', '.join(agreements)}.",
    )


def measure_auto(bench: Bench) -> str:
    rows = bench.sized(10_000_000)
    path = made.write(bench.fresh() / "a.parquet", rows)
    bench.policy("auto", target="late")
    plan = bench.agent("plan")

    data = pq.read_table(path)
    x = Encoder.fit(data.slice(0, 10**6), exclude=["late"]).transform(data)
    y = LabelEncoder.fit(data["late"], None).transform(data["late"])
    del data
    stop = y.known & (np.random.default_rng(0).random(rows) < min(0.1, 50_000 / rows))
    train = y.known & ~stop
    one_fit, _ = timed(
        lambda: fit_boosted_model(x.rows(train), y.rows(train), stop=(x.rows(stop), y.rows(stop)))
    )
    kept = plan.result["rows"]["after"] / rows
    return page(
        table(
            COLUMNS,
            [
                against(
                    f"`plan` with `auto`, {rows:,} flights",
                    plan.seconds,
                    "one `gbm` fit on all rows",
                    one_fit,
                    1 / 3,
                )
            ],
        ),
        f"The plan keeps {kept:.1%} of the rows, and its peak memory is {plan.peak_bytes / 1e9:.2f} GB.",
    )

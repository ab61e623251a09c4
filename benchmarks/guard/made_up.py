"""`auto` on made-up sources, judged by models that the agent does not know."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from benchmarks.pages import page, table
from benchmarks.speed.bench import Usage, execute

Maker = Callable[[int, int], pa.Table]
"""From a number of rows and a seed."""
_FILE_ROWS, _TEST_ROWS, _TEST_SEED = 1_000_000, 500_000, 10_000


def waves(rows: int, seed: int) -> pa.Table:
    """Two classes with a wavy border in five of eight columns, and noise near it."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (8, rows)).astype(np.float32)
    margin = np.sin(2 * x[0] + x[1]) + np.sin(x[1] * x[2]) + np.cos(2 * x[3]) * np.sin(x[4] + x[0])
    return pa.table(
        {f"x{i}": column for i, column in enumerate(x)} | {"y": margin > rng.normal(0, 0.2, rows)}
    )


def purchases(products: int) -> Maker:
    """Whether a purchase is returned depends mostly on the product, which is a number."""
    effects = np.random.default_rng(0).normal(0, 1.5, products)

    def make(rows: int, seed: int) -> pa.Table:
        rng = np.random.default_rng([1, seed])
        product, (price, age) = rng.integers(products, size=rows), rng.normal(size=(2, rows))
        returned = effects[product] + 0.8 * price - 0.4 * age > rng.logistic(size=rows)
        return pa.table({"product": product, "price": price, "age": age, "y": returned})

    return make


def _write(folder: Path, make: Maker, rows: int) -> None:
    (folder / "hot").mkdir(parents=True)
    for seed, start in enumerate(range(0, rows, _FILE_ROWS)):
        pq.write_table(make(min(_FILE_ROWS, rows - start), seed), folder / f"hot/{seed:03}.parquet")


def _run(folder: Path, **keys: object) -> Usage:
    source = {"path": "hot", "min_age": "0s"}
    policy = {
        "version": 1,
        "name": "made-up",
        "source": source,
        "target": "y",
        "forget": "auto",
        "tiers": ["cold"],
    }
    (folder / "policy.yaml").write_text(json.dumps(policy | keys))
    command = sys.executable, "-m", "retention_agent", "run", folder / "policy.yaml"
    usage = execute(*command, "--json", "--state", folder / "state")
    print(usage.result["notes"], usage.result["rows"], round(usage.seconds), flush=True)
    return usage


def _run_columns(usage: Usage) -> list[object]:
    rows, impact = usage.result["rows"], usage.result["impact"]
    bound = f"{100 * impact['loss_bound']:.2f}, {impact['kind']}"
    return [
        f"{rows['after'] / rows['before']:.1%}",
        bound,
        round(usage.seconds),
        f"{usage.peak_bytes / 1e9:.2f}",
    ]


def _boosting_accuracy(rows: pa.Table, test: pa.Table, defaults: bool = False) -> float:
    x, queries = (np.column_stack(each.drop_columns("y").columns) for each in (rows, test))
    options, rounds = (
        ({}, 100) if defaults else ({"num_leaves": 127, "learning_rate": 0.2, "max_bin": 127}, 200)
    )
    data = lightgbm.Dataset(x, rows["y"].to_numpy())
    model = lightgbm.train(options | {"objective": "binary", "verbose": -1}, data, rounds)
    return 100 * float(((model.predict(queries) > 0.5) == test["y"].to_numpy()).mean())


def _one_hot_accuracy(rows: pa.Table, test: pa.Table, products: int) -> float:
    def inputs(each: pa.Table) -> sparse.csr_array:
        layout = np.ones(len(each)), each["product"].to_numpy(), np.arange(len(each) + 1)
        numbers = sparse.csr_array(np.column_stack([each["price"], each["age"]]))
        return sparse.hstack([sparse.csr_array(layout, (len(each), products)), numbers], "csr")

    model = LogisticRegression(solver="newton-cg", tol=1e-7).fit(inputs(rows), rows["y"].to_numpy())
    return 100 * float(model.score(inputs(test), test["y"].to_numpy()))


def measure_products(folder: Path, _: Namespace) -> str:
    lines = []
    for products, rows in ((8000, 150_000), (200_000, 10_000_000)):
        make, source = purchases(products), folder / str(products)
        _write(source, make, rows)
        test = make(_TEST_ROWS, _TEST_SEED)
        before = _one_hot_accuracy(pq.read_table(source / "hot"), test, products)
        usage = _run(source)
        loss = before - _one_hot_accuracy(pq.read_table(source / "hot"), test, products)
        lines.append([f"{rows:,} of {products:,} products", *_run_columns(usage), f"{loss:.2f}"])
    return page(
        "Each product has a strong effect of its own. The outside model is scikit-learn's logistic "
        "regression with the product one-hot.",
        table(["Purchases", "Kept", "`loss_bound`", "Seconds", "Peak GB", "Outside loss"], lines),
    )


def measure_large(folder: Path, arguments: Namespace) -> str:
    lines, test = [], waves(_TEST_ROWS, _TEST_SEED)
    for millions in arguments.millions:
        source, rows = folder / str(millions), millions * 10**6
        _write(source, waves, rows)
        whole = pq.read_table(source / "hot")
        before = _boosting_accuracy(whole, test)
        # The rows are independent, so the first ones are a random sample.
        sizes, losses = [125_000], [before - _boosting_accuracy(whole[:125_000], test)]
        while losses[-1] > 1:
            sizes.append(min(2 * sizes[-1], rows))
            losses.append(before - _boosting_accuracy(whole[: sizes[-1]], test))
        smallest = float(np.exp(np.interp(-1, np.negative(losses), np.log(sizes))))
        print(before, sizes, losses, flush=True)
        del whole
        usage = _run(source)
        loss = before - _boosting_accuracy(pq.read_table(source / "hot"), test)
        ratio = usage.result["rows"]["after"] / smallest
        lines.append(
            [f"{rows:,}", *_run_columns(usage), f"{loss:.2f}", f"{smallest / rows:.1%}", f"{ratio:.2f}"]
        )
    head = [
        "Rows",
        "Kept",
        "`loss_bound`",
        "Seconds",
        "Peak GB",
        "Outside loss",
        "Smallest random sample",
        "Ratio",
    ]
    return page(
        "Two classes with a wavy border in five of eight columns. The outside model is LightGBM with 200 "
        "trees of 127 leaves. The smallest random sample is the one that costs it a point, by "
        "interpolation.",
        table(head, lines),
    )


def measure_nights(folder: Path, _: Namespace) -> str:
    nights, results = [waves(1000 if night else 20_000, night) for night in range(30)], []
    for night, rows in enumerate(nights):
        rows = rows.select(["x0", "x1", "x2", "y"])
        (folder / "hot").mkdir(exist_ok=True)
        pq.write_table(rows, folder / f"hot/{night:02}.parquet")
        results.append(_run(folder).result)
    left, whole, test = pq.read_table(folder / "hot"), pa.concat_tables(nights), waves(_TEST_ROWS, _TEST_SEED)
    whole, test = whole.select(left.column_names), test.select(left.column_names)
    before, after = (_boosting_accuracy(rows, test, defaults=True) for rows in (whole, left))
    line = [
        sum(result["bytes"]["reclaimed"] > 0 for result in results),
        f"{len(left) / len(whole):.1%}",
        f"{100 * max(result['impact']['loss_bound'] for result in results):.2f}",
        f"{before - after:.2f}",
    ]
    return page(
        "Three columns of the wavy table: 20,000 rows on the first night, and 1,000 on each later one. The "
        "outside model is LightGBM with its default settings.",
        table(["Nights that freed space", "Kept", "Highest `loss_bound`", "Outside loss"], [line]),
    )

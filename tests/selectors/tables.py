"""Synthetic tables with a known answer."""

import datetime
import decimal

import numpy as np
import pyarrow as pa

from retention_agent.features.matrix import Feature, Labels, Matrix


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def blobs(rows=900, classes=3, width=4, gap=4.0, seed=0):
    generator = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return generator.normal(size=(rows, width)) + gap * np.eye(width)[y], y


def wave(rows=1500, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-3, 3, size=(rows, 2))
    return x, np.sin(x[:, 0]) + x[:, 1] / 2 + generator.normal(scale=0.05, size=rows)


def corrupt_labels(y, share=0.08, seed=1):
    """Return the labels with a share of them made wrong, and a mask of those."""
    wrong = np.random.default_rng(seed).random(len(y)) < share
    return np.where(wrong, y + 4 if y.dtype.kind == "f" else (y + 1) % (y.max() + 1), y), wrong


def messy(rows=400, seed=0):
    """A table with every kind of column, and the targets `label` (a rare class, and gaps) and `amount`."""
    generator = np.random.default_rng(seed)
    signal, other = generator.normal(size=(2, rows))
    label = np.where(signal > 0, "up", "down").astype(object)
    label[:3], label[3:12], label[12:30] = "rare", "few", None
    wild = generator.normal(size=rows)
    wild[40:44] = np.inf, -np.inf, 1e300, np.nan
    day = datetime.date(2024, 1, 1)
    return pa.table(
        {
            "id": np.arange(rows),
            "signal": signal,
            "gaps": pa.array(other, mask=generator.random(rows) < 0.3),
            "wild": wild,
            "huge": generator.normal(size=rows) * 1e200,
            "constant": np.ones(rows),
            "empty": pa.nulls(rows),
            "colour": generator.choice(np.array(["red", "green", "blue", None], object), rows),
            "town": [f"town {i}" for i in generator.integers(40, size=rows)],
            "flag": other > 1,
            "price": [decimal.Decimal(int(i)) / 100 for i in generator.integers(500, size=rows)],
            "day": [day + datetime.timedelta(int(i)) for i in generator.integers(300, size=rows)],
            "note": [f"free text number {i}" for i in range(rows)],
            "tags": [[i] for i in range(rows)],
            "label": label,
            "amount": pa.array(2 * signal + other / 5, mask=np.arange(rows) < 15),
        }
    )


def ring(rows=600, idle=0, flipped=0.0, seed=0):
    """The first two columns say whether a row is inside a circle. Also returns which labels were flipped."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(-1, 1, (rows, 2 + idle))
    wrong = rng.random(rows) < flipped
    inside = np.hypot(points[:, 0], points[:, 1]) < 0.8
    return Matrix.of(points), Labels((inside ^ wrong).astype(np.int32), 2), wrong


def slope(rows=600, idle=0, wild=0.0, seed=0):
    """A smooth function of the first two columns. Also returns which values were thrown off."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(-1, 1, (rows, 2 + idle))
    wrong = rng.random(rows) < wild
    values = np.sin(2 * points[:, 0]) + points[:, 1] + rng.normal(0, 0.1, rows)
    return Matrix.of(points), Labels(1000 + 50 * (values + wrong * rng.choice([-3, 3], rows))), wrong


def with_messy_columns(x, y):
    """Add gaps, a category, a constant and a sentinel, and remove some labels."""
    rng = np.random.default_rng(0)
    extra = np.column_stack([rng.integers(0, 12, len(x)), np.ones(len(x)), np.full(len(x), np.nan)])
    values = np.hstack([x.values, extra]).astype(np.float32)
    values[rng.random(values.shape) < 0.03] = np.nan
    values[0, 0] = 2.0**60
    features = (Feature("kind", "category", 12), Feature("one", "number"), Feature("void", "number"))
    labels = np.where(np.arange(len(x)) % 20 == 1, np.nan if y.regression else -1, y.values)
    return Matrix(values, x.features + features), Labels(labels, y.classes)

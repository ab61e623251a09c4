"""Tables with a known answer."""

import datetime
import decimal

import numpy as np
import pyarrow as pa

from retention_agent.selectors.estimators import make_selector
from retention_agent.selectors.registry import selector_class


def blobs(rows=900, classes=3, width=4, gap=4.0, seed=0):
    generator = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return generator.normal(size=(rows, width)) + gap * np.eye(width)[y], y


def wave(rows=1500, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-3, 3, size=(rows, 2))
    return x, np.sin(x[:, 0]) + x[:, 1] / 2 + generator.normal(scale=0.05, size=rows)


def spoil(y, share=0.08, seed=1):
    """The labels with some made wrong, and which."""
    wrong = np.random.default_rng(seed).random(len(y)) < share
    return np.where(wrong, y + 4 if y.dtype.kind == "f" else (y + 1) % (y.max() + 1), y), wrong


def forgotten(name, x, y=None, **options):
    """A mask of the rows or columns that a selector forgets."""
    fitted = make_selector(name, **options).fit(x, y)
    if hasattr(fitted, "sample_indices_"):
        return ~np.isin(np.arange(len(x)), fitted.sample_indices_)
    return ~fitted.get_support()


def messy(rows=400, seed=0):
    """Every kind of column, with the targets `label` (a rare class, and gaps) and `amount`."""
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


def quick(name):
    """Options that every form of a selector accepts, and that keep its fit short."""
    fields = selector_class(name).model_fields
    short = {"epochs": 3, "steps": 60, "generations": 1, "population": 2, "graphs": 3, "subsets": 2}
    options = {key: value for key, value in short.items() if key in fields}
    return options if name == "duplicates" else options | {"fraction": 0.3}

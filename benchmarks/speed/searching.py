"""The genetic algorithm and the autoencoder, beside the usual ways to write them."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.pages import page, table
from benchmarks.selectors.trial import Fold, folds
from benchmarks.speed.bench import Bench, timed
from retention_agent import make_selector

_ALPHA, _GA_ROWS, _POPULATION, _GENERATIONS = 0.66, 4000, 40, 25
_EPOCHS, _BATCH = 20, 256


def measure(bench: Bench) -> str:
    return page(
        "Both sides have run once before they are timed.",
        *_genetic(folds("magic", 5, most_rows=_GA_ROWS * 5 // 4)[0]),
        *_autoencoder(folds("magic", 5)[0]),
    )


def _fitted(fold: Fold, name: str, **options: Any) -> tuple[Any, float]:
    """The selector, and the seconds of its second fit: the first loads libraries and compiled code."""
    selector = make_selector(name, random_state=fold.seed, **options).fit(fold.x, fold.y)
    return selector, timed(lambda: selector.fit(fold.x, fold.y))[0]


def _genetic(fold: Fold) -> list[str]:
    _pymoo(fold, 1)
    start = time.perf_counter()
    kept = _pymoo(fold, _GENERATIONS)
    runs = {f"pymoo, {_POPULATION} members, {_GENERATIONS} generations": (kept, time.perf_counter() - start)}
    efforts: dict[str, dict[str, Any]] = {
        "least effort (2 members, 0 generations, depth 10, not smooth)": {
            "population": 2,
            "generations": 0,
            "depth": 10,
            "smooth": False,
        },
        "defaults": {},
    }
    for effort, options in efforts.items():
        selector, seconds = _fitted(fold, "evolutionary", alpha=_ALPHA, **options)
        runs[f"`evolutionary`, {effort}"] = np.isin(np.arange(len(fold.x)), selector.sample_indices_), seconds
    lines = [
        [name, f"{_fitness(fold, kept):.4f}", 100 * kept.mean(), fold.score(kept), f"{seconds:.3f}"]
        for name, (kept, seconds) in runs.items()
    ]
    (theirs, slow), (ours, fast), _ = runs.values()
    reached = _fitness(fold, ours) >= _fitness(fold, theirs)
    return [
        f"On {len(fold.x):,} rows of magic. Fitness is {_ALPHA} x leave-one-out accuracy + "
        f"{1 - _ALPHA:.2f} x compression, computed for every line by scikit-learn's 3-NN, which is also "
        "pymoo's fitness function. pymoo starts from selections of a tenth of the rows, which spares it "
        "most of the way.",
        table(["Search", "Fitness", "Kept", "Test accuracy", "Seconds"], lines),
        f"At least effort, `evolutionary` {'reaches' if reached else 'does not reach'} pymoo's fitness in "
        f"1/{slow / fast:.0f} of the time, its neighbour search included. The goal is 1/100.",
    ]


def _fitness(fold: Fold, kept: np.ndarray) -> float:
    model = KNeighborsClassifier(3).fit(fold.x[kept], fold.y[kept])
    said = np.empty_like(fold.y)
    said[kept], said[~kept] = model.predict(None), model.predict(fold.x[~kept])
    return float(_ALPHA * np.mean(said == fold.y) + (1 - _ALPHA) * (1 - kept.mean()))


def _pymoo(fold: Fold, generations: int) -> np.ndarray:
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.operators.crossover.pntx import TwoPointCrossover
    from pymoo.operators.mutation.bitflip import BitflipMutation
    from pymoo.optimize import minimize
    from pymoo.problems.functional import FunctionalProblem

    problem = FunctionalProblem(len(fold.x), lambda kept: -_fitness(fold, kept.astype(bool)), xl=0, xu=1)
    first = np.random.default_rng(0).random((_POPULATION, len(fold.x))) < 0.1
    algorithm = GA(_POPULATION, sampling=first, crossover=TwoPointCrossover(), mutation=BitflipMutation())
    return minimize(problem, algorithm, ("n_gen", generations), seed=0).X.astype(bool)


def _autoencoder(fold: Fold) -> list[str]:
    lines, ratios = [], []
    next(_data_loader_loop(fold))
    for seed in range(3):
        seeded = replace(fold, seed=seed)
        loss, slow = min(_data_loader_loop(seeded))
        for steps in (100, 200, 400, 800, 1600, 3200):
            selector, fast = _fitted(seeded, "autoencoder", steps=steps)
            if selector.loss_ <= loss:
                ratios.append(slow / fast)
                break
        lines.append([seed, f"{loss:.3f}", f"{slow:.2f}", steps, f"{selector.loss_:.3f}", f"{fast:.2f}"])
    speed = f", a median of {np.median(ratios):.1f} times sooner" if ratios else ""
    return [
        f"On {len(fold.x):,} rows of magic, with the same layers. The plain loop has a DataLoader, "
        f"batches of {_BATCH}, Adam at its default rate and {_EPOCHS} epochs, and is timed to its best "
        "epoch. `autoencoder` is given twice the steps until it matches that mean squared error. Its "
        "time includes scaling and scoring.",
        table(["Seed", "Loop's error", "Seconds", "`autoencoder` steps", "Error", "Seconds"], lines),
        f"`autoencoder` reaches the loop's error for {len(ratios)} of {len(lines)} seeds{speed}. "
        "The goal is 3 times.",
    ]


def _data_loader_loop(fold: Fold) -> Iterator[tuple[float, float]]:
    """After each epoch, the error over all rows and the seconds spent on training."""
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    def half(*sizes: int) -> list[Any]:
        return [layer for shape in pairwise(sizes) for layer in (nn.Linear(*shape), nn.ReLU())][:-1]

    torch.manual_seed(fold.seed)
    x = torch.tensor(fold.x, dtype=torch.float32)
    model = nn.Sequential(*half(x.shape[1], 64, 32, 1), *half(1, 32, 64, x.shape[1]))
    optimiser, loader = (
        torch.optim.Adam(model.parameters()),
        DataLoader(TensorDataset(x), _BATCH, shuffle=True),
    )
    seconds = 0.0
    for _ in range(_EPOCHS):
        start = time.perf_counter()
        for (batch,) in loader:
            optimiser.zero_grad()
            nn.functional.mse_loss(model(batch), batch).backward()
            optimiser.step()
        seconds += time.perf_counter() - start

        yield nn.functional.mse_loss(model(x), x).item(), seconds

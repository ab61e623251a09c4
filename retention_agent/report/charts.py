"""Where the marks of the HTML report's charts go. The template draws them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from retention_agent.ledger.impact import Findings, Impact
from retention_agent.report.wording import points, size

LEFT, RIGHT, TOP, BOTTOM = 44, 408, 14, 222
"""The plotting area, in a picture of 420 by 260."""
_MAX_CLASSES_SHOWN = 30
_MAX_SCORE_DROP = 0.15


@dataclass(frozen=True)
class ChartPoint:
    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Curve:
    selected: tuple[ChartPoint, ...]
    random: tuple[ChartPoint, ...]
    chosen: ChartPoint | None
    floor: float
    """The height of the lowest score within the budget."""
    below: float | None
    """The lowest score, if it is too low to be drawn."""
    x_ticks: tuple[ChartPoint, ...]
    y_ticks: tuple[ChartPoint, ...]


@dataclass(frozen=True)
class Cell:
    x: int
    y: int
    weight: float
    """From 0 to 1: how strongly it is coloured."""
    count: int


@dataclass(frozen=True)
class Confusion:
    labels: tuple[str, ...]
    before: tuple[Cell, ...]
    after: tuple[Cell, ...]


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (value - low) / (high - low) * (end - start), 1)


def _tick_values(low: float, high: float) -> list[float]:
    """A few evenly spaced round numbers that enclose the range."""
    min_step = max(high - low, 1e-3) / 5
    power = 10 ** math.floor(math.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
    first = math.floor(low / step)
    return [step * i for i in range(first, max(math.ceil(high / step), first + 1) + 1)]


def curve(impact: Impact, source_bytes: int) -> Curve | None:
    """The score against the bytes kept, on a log scale: what matters is often in the last few percent."""
    usable = [p for p in impact.curve if p.kept * p.columns > 0 and math.isfinite(p.score)]
    usable.sort(key=lambda point: point.kept * point.columns)
    if len(usable) < 2:
        return None
    # One collapsed model would flatten all the differences that matter.
    near = [point for point in usable if point.score >= min(impact.before, impact.after) - _MAX_SCORE_DROP]
    below = min((p.score for p in usable if p not in near), default=None) if len(near) > 2 else None
    usable = usable if below is None else near
    random_scores = [(p, p.random) for p in usable if p.random is not None and math.isfinite(p.random)]
    floor, smallest = impact.before - impact.max_loss, usable[0].kept * usable[0].columns
    scores = [floor, *(p.score for p in usable), *(score for _, score in random_scores)]
    levels = _tick_values(min(scores), max(scores))
    y = _scale(levels[0], levels[-1], BOTTOM, TOP)
    x = _scale(math.log(min(smallest, 0.9)), 0, LEFT + 16, RIGHT - 16)

    def mark(share: float, score: float) -> ChartPoint:
        return ChartPoint(
            x(math.log(share)), y(score), f"{points(score)} at about {size(share * source_bytes)}"
        )

    chosen = next((p for p in usable if (p.score, p.loss_bound) == (impact.after, impact.loss_bound)), None)
    shares = [min(smallest, 0.9) ** (i / 3) for i in range(4)]
    return Curve(
        selected=tuple(mark(p.kept * p.columns, p.score) for p in usable),
        random=tuple(mark(p.kept * p.columns, score) for p, score in random_scores),
        chosen=mark(chosen.kept * chosen.columns, chosen.score) if chosen else None,
        floor=y(floor),
        below=below,
        x_ticks=tuple(ChartPoint(x(math.log(share)), BOTTOM, size(share * source_bytes)) for share in shares),
        y_ticks=tuple(ChartPoint(LEFT, y(level), f"{100 * level:g}") for level in levels),
    )


def confusion(impact: Impact) -> Confusion | None:
    """The confusion matrices of the commonest classes. A cell is coloured by its share of the true class."""
    if not impact.confusion_before or len(impact.classes) != len(impact.confusion_before):
        return None
    by_size = sorted(range(len(impact.classes)), key=lambda i: -impact.classes[i].share_before)
    shown = sorted(by_size[:_MAX_CLASSES_SHOWN])

    def cells(table: Sequence[Sequence[int]]) -> tuple[Cell, ...]:
        return tuple(
            Cell(x, y, round(math.sqrt(table[true][predicted] / sum(table[true])), 2), table[true][predicted])
            for y, true in enumerate(shown)
            for x, predicted in enumerate(shown)
            if table[true][predicted]
        )

    labels = tuple(impact.classes[i].label for i in shown)
    return Confusion(labels, cells(impact.confusion_before), cells(impact.confusion_after))


def row_maps(findings: Findings) -> list[tuple[Cell, ...]]:
    """Density maps of the kept rows and of the removed ones, each shaded against its own fullest cell."""
    maps = []
    for grid in (findings.map_kept, findings.map_forgotten):
        fullest = max((count for row in grid for count in row), default=0)
        maps.append(
            tuple(
                Cell(x, len(grid) - 1 - y, round(0.1 + 0.9 * math.sqrt(count / fullest), 2), count)
                for y, row in enumerate(grid)
                for x, count in enumerate(row)
                if count
            )
        )
    return maps if all(maps) else []

"""What `compare` found, and how it reads in a terminal."""

from dataclasses import dataclass

from retention_agent.ledger.results import Skip
from retention_agent.report.layout import Screen, facts, heading, sentence, skipped, table, text
from retention_agent.report.terminal import render
from retention_agent.report.wording import metric_name, plural, points, size


@dataclass(frozen=True)
class Trial:
    """One selector's outcome. The counts are what would stay, and are null if it could not run."""

    selector: str
    step: dict[str, object]
    """The entry of `forget` that does this."""
    rows: int | None = None
    columns: int | None = None
    bytes: int | None = None
    score: float | None = None
    random: float | None = None
    """What a random sample of as many rows and columns scores."""
    seconds: float = 0.0
    reason: str | None = None
    """Why it could not run."""


@dataclass(frozen=True)
class Comparison:
    source: str
    target: str
    task: str
    metric: str
    model: str
    rows: int
    """An estimate when only some files were read."""
    columns: int
    bytes: int
    score: float
    """With all the data."""
    sampled_rows: int
    selectors: tuple[Trial, ...]
    recompression: dict[str, int]
    """By method, the bytes that would be left with nothing forgotten."""
    notes: tuple[str, ...]
    skipped: tuple[Skip, ...]

    @property
    def exit_code(self) -> int:
        nothing_ran = all(trial.reason for trial in self.selectors)
        return 1 if nothing_ran else 4 * any(skip.failed for skip in self.skipped)


def _label(trial: Trial) -> str:
    options = {key: value for key, value in trial.step.items() if key != "selector"}
    share = options.pop("fraction", None)
    kept = [f"keep {100 * (1 - share):.3g}%"] if isinstance(share, float) else [str(share)] * bool(share)
    return " ".join([trial.selector, *kept, *(f"{key}={value}" for key, value in options.items())])


@render.register
def _show(found: Comparison) -> Screen:
    yield text(f"{found.source}: predicting {found.target} with {found.model} ({found.task})", "bold")
    rows = [("everything", f"{found.rows:,}", found.columns, size(found.bytes), points(found.score), "", "")]
    for trial in found.selectors:
        if trial.score is not None and trial.random is not None:
            counts = (f"{trial.rows:,}", trial.columns or 0, size(trial.bytes or 0))
            change = f"{100 * (trial.score - found.score):+.2f}"
            rows.append((_label(trial), *counts, points(trial.score), change, points(trial.random)))
    headers = ("Selector", "Rows", "Cols", "Bytes", metric_name(found.metric), "Change", "Random")
    yield table(headers, rows, numeric=range(1, 7))
    yield text("Counts are what would stay. Random draws that much blindly, ignoring classes.", "dim")
    failed = [(_label(trial), trial.reason) for trial in found.selectors if trial.reason]
    if failed:
        yield from (*heading("Could not run"), facts(failed))
    if found.recompression:
        yield from heading("Recompression alone, with nothing forgotten")
        yield facts(
            (method, f"{size(left)}, which saves {1 - left / found.bytes:.0%}")
            for method, left in found.recompression.items()
        )
    yield ""
    if found.sampled_rows < found.rows:
        yield text(f"Measured on a sample of {plural(found.sampled_rows, 'row')}, and scaled up.", "dim")
    yield from (text(sentence(note), "dim") for note in found.notes)
    yield text("Nothing was changed. `retention-agent init` writes a policy for this data.")
    yield from skipped(found.skipped)

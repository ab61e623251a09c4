"""The results of `init`, `compare`, `explain` and `query` as terminal text."""

from retention_agent.report.layout import (
    RecordList,
    Screen,
    facts,
    heading,
    headline,
    indented,
    skipped,
    table,
    text,
    verbatim,
)
from retention_agent.report.results import (
    Comparison,
    Example,
    Explanation,
    ForgottenRows,
    QueryResult,
    Starter,
    Trial,
)
from retention_agent.report.wording import abridged, metric_name, plural, points, sentence, size

_COLUMNS_SHOWN = 12
_LONGEST_VALUE = 60


def show_starter(starter: Starter) -> Screen:
    yield verbatim(starter.policy.removesuffix("\n"))


def _trial_label(trial: Trial) -> str:
    options = {key: value for key, value in trial.step.items() if key != "selector"}
    share = options.pop("fraction", None)
    kept = [f"keep {100 * (1 - share):.3g}%"] if isinstance(share, float) else [str(share)] * bool(share)
    return " ".join([trial.selector, *kept, *(f"{key}={value}" for key, value in options.items())])


def _trial_table(result: Comparison, position: int) -> Screen:
    target = result.targets[position]
    yield text(
        f"{result.source}: predicting {target.target} with the model {target.model} ({target.task})", "bold"
    )
    rows = [
        ("all data", f"{result.rows:,}", result.columns, size(result.bytes), points(target.score), "", "", "")
    ]
    for trial in (trial for trial in result.selectors if trial.targets):
        own, counts = trial.targets[position], (f"{trial.rows:,}", trial.columns or 0, size(trial.bytes or 0))
        scores = points(own.score), f"{100 * (own.score - target.score):+.2f}", points(own.random)
        rows.append((_trial_label(trial), *counts, *scores, points(own.share_shift or 0)))
    headers = ("Method", "Rows", "Cols", "Bytes", metric_name(target.metric), "Change", "Random", "Shift")
    shown = len(headers) - (target.task == "regression")
    yield table(headers[:shown], [row[:shown] for row in rows], numeric=range(1, shown))


def show_comparison(result: Comparison) -> Screen:
    for position in range(len(result.targets)):
        yield from _trial_table(result, position)
    yield text("Counts are what would stay. Random is the score if as much were kept at random.", "dim")
    if any(target.task == "classification" for target in result.targets):
        yield text("Shift is the most that the share of any one target value moves, in points.", "dim")
    failed = [(_trial_label(trial), trial.reason) for trial in result.selectors if trial.reason]
    if failed:
        yield from (*heading("Could not run"), facts(failed))
    if result.recompression:
        yield from heading("Recompression alone, with no data removed")
        yield facts(
            (method, f"{size(left)}, which saves {1 - left / result.bytes:.0%}")
            for method, left in result.recompression.items()
        )
    yield ""
    if result.evaluation_rows:
        rows = plural(result.evaluation_rows, "row")
        yield text(f"Test or validation data stays whole, and no model was trained on it: {rows}.", "dim")
    if result.sampled_rows < result.rows - result.evaluation_rows:
        yield text(f"Measured on a sample of {plural(result.sampled_rows, 'row')}, and scaled up.", "dim")
    yield from (text(sentence(note), "dim") for note in result.notes)
    yield text("Nothing was changed. `retention-agent init` writes a policy for this data.")
    yield from skipped(result.skipped)


def _truncate(value: str | None) -> str | None:
    return value[: _LONGEST_VALUE - 1] + "…" if value and len(value) > _LONGEST_VALUE else value


def _examples(examples: tuple[Example, ...]) -> Screen:
    names = list(dict.fromkeys(name for example in examples for name in example.values))
    shown = names[:_COLUMNS_SHOWN]
    if shown:
        suffix = f" ({len(shown)} of {len(names)} columns)" if shown != names else ""
        yield indented(f"For example{suffix}:", "dim")
        yield RecordList(
            shown, [[_truncate(e.values.get(name)) for name in shown] for e in examples], transpose=True
        )


def _removed(removed: ForgottenRows) -> Screen:
    amounts = [plural(removed.rows, "row")] if removed.rows else []
    amounts += [plural(len(removed.columns), "column")] if removed.columns else []
    what = f"{' and '.join(amounts)} from {plural(removed.files, 'file')}"
    if removed.whole_files:
        what = plural(removed.whole_files, "whole file") + (f" with {amounts[0]}" if amounts else "")
    yield from heading(f"Step {removed.step}, {removed.fate}: {what}")
    yield indented(removed.why)
    paths = ", ".join(removed.paths[:3]) + (f" and {removed.files - 3:,} more" if removed.files > 3 else "")
    runs = (
        "Plan" if removed.fate in ("to archive", "to delete") else "Runs",
        abridged(removed.runs[::-1], 2),
    )
    options = ", ".join(f"{key}: {value}" for key, value in removed.options.items())
    yield facts([("Settings", options), ("Columns", abridged(removed.columns, 40)), ("Files", paths), runs])
    if removed.fate == "deleted":
        yield indented("No copy is left, so there are no examples.", "dim")
    yield from _examples(removed.examples)


def show_explanation(result: Explanation) -> Screen:
    if result.plan:
        yield headline(result.policy, f"This includes the plan {result.plan}, which is not yet applied.")
    else:
        summary = (
            "What was removed from the source or kept, and why."
            if result.forgotten
            else "Nothing is archived or deleted."
        )
        yield headline(result.policy, summary)
    if result.refusal:
        yield text(sentence(f"The latest plan was refused: {result.refusal}"))
    for removed in result.forgotten:
        yield from _removed(removed)
    for kept in result.kept:
        yield from heading(f"Kept: {plural(kept.rows, 'row')} in {plural(kept.files, 'file')}")
        yield indented(kept.why)
        yield from _examples(kept.examples)
    if result.columns_kept:
        yield from heading("Columns that are never removed automatically")
        yield facts((name, f"named by `{key}`") for name, key in result.columns_kept.items())
    yield from skipped(result.skipped, title="Files left alone")


def show_query(result: QueryResult) -> Screen:
    if result.parquet:
        yield text(f"Wrote {plural(result.rows_written or 0, 'row')} to {result.parquet}")
    else:
        yield RecordList(result.columns, [tuple(row.values()) for row in result.rows])
        count = plural(len(result.rows), "row")
        yield text(
            f"Only the first {count} are shown; --csv gives all." if result.truncated else count, "dim"
        )
    yield from skipped(result.gaps, title="Missing from the answer")

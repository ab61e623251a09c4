"""The results of `index`, `plan`, `apply`, `run`, `restore`, `verify` and `demo` as terminal text."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from retention_agent.ledger.impact import Impact
from retention_agent.ledger.results import IndexResult, Problem, RestoreResult, RunResult, VerifyResult
from retention_agent.report import impact as figures
from retention_agent.report.layout import (
    Screen,
    facts,
    heading,
    headline,
    indented,
    notes,
    skipped,
    table,
    text,
    verbatim,
)
from retention_agent.report.results import Demo
from retention_agent.report.wording import (
    abridged,
    metric_name,
    moment,
    plural,
    points,
    sentence,
    size,
    verdict,
)

Facts = Iterator[tuple[str, object]]
_COLOURS = {"applied": "green", "restored": "green", "refused": "red"}
_PROBLEM_NAMES = {"detached": "changed or deleted", "unlisted": "not in the ledger"}
_ITEMS_SHOWN = 20


def show_index(result: IndexResult) -> Screen:
    yield headline(result.policy, f"Indexed {plural(result.files, 'file')}, {size(result.bytes)}.")
    tables = f"{result.tables:,}, with {plural(result.rows, 'row')}"
    yield facts(
        [("Tables", tables), ("Opened", f"{result.opened:,} new or changed"), ("Index", result.catalog)]
    )
    yield from skipped(result.skipped)


def show_run(result: RunResult) -> Screen:
    if warning := figures.bias_warning(result):
        yield text(warning, "bold yellow")
    yield headline(result.policy, verdict(result), _COLOURS.get(result.status, ""))
    if result.reason:
        yield text(sentence(result.reason))
    if (lines := list(_change_facts(result))) or result.impact:
        name = "Plan" if result.status == "planned" else "Run"
        yield facts([*lines, (name, f"{result.run}, {result.seconds:.1f} s")])
    for impact in figures.targets(result.impact) if result.impact else ():
        yield from _show_target(impact)
    yield from [""] if result.impact and result.notes else []
    yield from notes(figures.other_notes(result))
    yield from skipped(result.skipped, result.skipped_total)


def _change_facts(result: RunResult) -> Facts:
    rows, sizes, archive = result.rows, result.bytes, result.upkeep
    about = "about " if result.status == "planned" else ""
    if result.files_changed:
        if rows.before:
            yield "Rows", f"{rows.before:,} -> {rows.after:,} ({rows.after / rows.before:.1%} kept)"
        yield "Source", f"{size(sizes.before)} -> {about}{size(sizes.after)}"
        deletes = result.action == "delete"
        yield "Archived", "nothing: the policy deletes" if deletes else f"{about}{size(sizes.archived)}"
        if sizes.overhead:
            contents = "row checksums and the guard's test rows" if result.impact else "bookkeeping"
            yield "Overhead", f"{size(sizes.overhead)} more in the archive, for {contents}"
        if sizes.pending:
            yield "Pending", f"{size(sizes.pending)} in old object versions, not yet reclaimed"
    for step in result.steps:
        amounts = [plural(step.rows, "row")] if step.rows else []
        if step.columns:
            amounts.append(f"{plural(len(step.columns), 'column')} ({abridged(step.columns, _ITEMS_SHOWN)})")
        files = plural(step.files, "file")
        yield f"Step {step.step}", f"{' and '.join(amounts)} from {files}" if amounts else files
    if archive.moved_parts:
        yield "Moves", f"{plural(archive.moved_parts, 'archive file')}, {size(archive.moved_bytes)}"
    if archive.expired_parts:
        yield "Expiries", f"{plural(archive.expired_parts, 'archive file')}, {size(archive.expired_bytes)}"


def _show_target(impact: Impact) -> Screen:
    yield from heading(f"Predicting {impact.target or 'the target'} ({impact.task})")
    yield facts(_impact_facts(impact))
    rows = [
        (c.model, metric_name(c.metric), points(c.before), points(c.after), points(c.loss_bound))
        for c in figures.checks(impact)
    ]
    if rows:
        headers = ("Guarded model", "Metric", "Before", "After", figures.loss_header(impact))
        yield from ("", table(headers, rows, numeric=(2, 3, 4)))


def _impact_facts(impact: Impact) -> Facts:
    metric = metric_name(impact.metric)
    yield "Highest loss", f"{figures.describe_loss(impact)}; rules don't count"
    yield "Measured on", figures.describe_measurement(impact)
    yield "Shift", figures.describe_shifts(impact)
    yield "Not covered", figures.describe_unread(impact)
    yield (
        f"{metric} of {impact.model}",
        f"{points(impact.before)} -> {points(impact.after)}; {points(impact.random)} if as much "
        "were kept at random",
    )
    others = (score for score in impact.models if not score.guarded)
    yield "Not guarded", ", ".join(f"{s.model} {points(s.before)} -> {points(s.after)}" for s in others)


def show_restore(result: RestoreResult) -> Screen:
    count, files = sum(file.rows for file in result.files), plural(len(result.files), "file")
    what = f"{plural(count, 'row')} in {files}" if count else files
    what += f" under {result.to}" if result.to else ""
    messages = {
        "restored": f"Restored {what}.",
        "planned": f"Would restore {what}.",
        "thawing": f"Restored {what}; the rest is being retrieved from Glacier. Run this again later.",
        "nothing_to_do": f"Nothing was restored: {result.reason}.",
    }
    yield headline(result.policy, messages[result.status], _COLOURS.get(result.status, ""))
    if result.files:
        headers = ["File", "Rows", "To read" if result.status == "planned" else "Size"]
        headers += ["Columns"] if any(file.columns for file in result.files) else []
        rows = [
            (f.path, f"{f.rows:,}" if f.rows else None, size(f.bytes), ", ".join(f.columns))[: len(headers)]
            for f in result.files[:_ITEMS_SHOWN]
        ]
        yield table(headers, rows, numeric=(1, 2))
    if len(result.files) > _ITEMS_SHOWN:
        yield text(f"  and {len(result.files) - _ITEMS_SHOWN:,} more; --json lists them", "dim")
    if result.files and result.hold_until and result.status != "planned":
        yield text(_describe_hold(result.hold_until))
    yield from notes(result.notes)
    yield from skipped([gap for gap in result.gaps if not gap.failed], title="Can't be restored")
    yield from skipped(result.skipped)


def _describe_hold(until: datetime) -> str:
    if until <= datetime.now(UTC):
        return "Nothing is on hold: the next run may remove the same data again."
    end = "for good" if until.year == 9999 else f"until {moment(until)}"
    return f"Restored files are on hold {end}, so runs skip them."


def show_verify(result: VerifyResult) -> Screen:
    archived = f"{plural(result.parts, 'archive file')} ({size(result.bytes)})"
    checked = f"{archived} for {plural(result.files, 'source file')}"
    if result.problems:
        yield headline(result.policy, f"{plural(len(result.problems), 'problem')} among {checked}.", "red")
    elif result.parts:
        yield headline(result.policy, f"Everything archived can be restored: {checked}.", "green")
    else:
        yield headline(result.policy, "Nothing is archived.")
    yield from problem_lines(result.problems)
    yield from (text(note, "dim") for note in result.notes)


def problem_lines(problems: Iterable[Problem]) -> Screen:
    return (indented(f"{_PROBLEM_NAMES.get(p.kind, p.kind)}: {p.path}: {p.cause}") for p in problems)


def show_demo(demo: Demo) -> Screen:
    rows = f"{demo.result.rows.before:,} made-up sensor readings"
    yield from (text(f"Wrote {rows} and a policy to {demo.folder}, then planned and applied it."), "")
    yield from show_run(demo.result)
    yield from heading("Restore")
    if demo.restored_exactly:
        yield text(f"  The files rebuilt in {demo.folder}/restored equal the originals exactly.", "green")
    else:
        yield text(f"  The files rebuilt in {demo.folder}/restored differ from the originals.", "bold red")
    yield from heading("Next")
    yield text(f"  Open {demo.html} in a browser, or try:")
    for command in ("report", "verify", "restore"):
        yield verbatim(f"  retention-agent {command} {demo.folder}/policy.yaml")

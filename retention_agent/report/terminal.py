"""Each command's result as terminal text."""

from datetime import UTC, datetime
from functools import singledispatch

from retention_agent.ledger.impact import Impact
from retention_agent.ledger.results import IndexResult, RestoreResult, RunResult, VerifyResult
from retention_agent.report.history import Report
from retention_agent.report.layout import (
    Screen,
    facts,
    heading,
    indented,
    sentence,
    skipped,
    table,
    text,
    verbatim,
)
from retention_agent.report.status import FileStatus, PolicyStatus, Statuses
from retention_agent.report.upkeep import show_adopt, show_dismiss, show_erase, show_repair
from retention_agent.report.wording import (
    bound,
    metric_name,
    moment,
    plural,
    points,
    saved,
    size,
    some,
    verdict,
)

_COLOURS = {"applied": "bold green", "refused": "bold red"}
_ROWS_SHOWN = 20


@singledispatch
def render(result: object) -> Screen:
    raise NotImplementedError(type(result).__name__)


for _show in (show_erase, show_repair, show_dismiss, show_adopt):
    render.register(_show)


@render.register
def _run(result: RunResult) -> Screen:
    yield text(f"{result.policy}: {verdict(result)}", _COLOURS.get(result.status, "bold"))
    if result.reason:
        yield text(sentence(result.reason))
    rows, data, upkeep = result.rows, result.bytes, result.upkeep
    about = "about " if result.status == "planned" else ""
    lines: list[tuple[str, object]] = []
    if result.files_changed:
        kept = f" ({rows.after / rows.before:.1%} kept)" if rows.before else ""
        lines += [
            ("Rows", f"{rows.before:,} -> {rows.after:,}{kept}" if rows.before else None),
            ("Bytes", f"{size(data.before)} -> {about}{size(data.after)}"),
            (
                "Archived",
                f"{about}{size(data.archived)}"
                if result.action == "archive"
                else "nothing: the policy deletes",
            ),
            (
                "Records",
                (data.overhead and f"{size(data.overhead)} for the reserve, the baseline and row digests")
                or None,
            ),
            (
                "Pending",
                f"{size(data.pending)} in old object versions, not yet reclaimed" if data.pending else None,
            ),
        ]
    for step in result.steps:
        taken = [plural(step.rows, "row")] if step.rows else []
        if step.columns:
            taken.append(f"{plural(len(step.columns), 'column')} ({some(step.columns, _ROWS_SHOWN)})")
        files = plural(step.files, "file")
        lines.append((f"Step {step.step}", f"{' and '.join(taken)} from {files}" if taken else files))
    if upkeep.moved_parts:
        lines.append(("Tier moves", f"{plural(upkeep.moved_parts, 'part')}, {size(upkeep.moved_bytes)}"))
    if upkeep.expired_parts:
        lines.append(("Expiries", f"{plural(upkeep.expired_parts, 'part')}, {size(upkeep.expired_bytes)}"))
    if lines or result.impact:
        name = "Plan" if result.status == "planned" else "Run"
        yield facts([*lines, *_impact(result.impact), (name, f"{result.run}, {result.seconds:.1f} s")])
    for note in result.notes:
        if note not in (result.reason or ""):
            yield text(f"Note: {note}", "dim")
    yield from skipped(result.skipped, result.skipped_total)


def _impact(impact: Impact | None) -> list[tuple[str, object]]:
    if impact is None:
        return []
    others = [
        f"{m.model} {points(m.before)} -> {points(m.after)}" for m in impact.models if m.model != impact.model
    ]
    basis = f"{impact.reserve_rows:,} reserved rows" if impact.kind == "certified" else None
    return [
        (
            metric_name(impact.metric),
            f"{points(impact.before)} -> {points(impact.after)} ({impact.model}, {impact.task})",
        ),
        ("Random sample", f"{points(impact.random)} at the same size"),
        ("Loss", bound(impact)),
        ("Measured on", basis and basis + ("; models fitted on a sample" if impact.sampled else "")),
        ("Other models", ", ".join(others)),
    ]


@render.register
def _restore(result: RestoreResult) -> Screen:
    count, files = sum(file.rows for file in result.files), plural(len(result.files), "file")
    what = f"{plural(count, 'row')} in {files}" if count else files
    where = f" under {result.to}" if result.to else ""
    said = {
        "restored": f"Restored {what}{where}.",
        "planned": f"Would restore {what}{where}.",
        "thawing": f"Restored {what}{where}; the rest is thawing. Run this again later.",
        "nothing_to_do": f"Nothing was restored: {result.reason}.",
    }
    yield text(
        f"{result.policy}: {said[result.status]}", "bold green" if result.status == "restored" else "bold"
    )
    if result.files:
        headers = ["File", "Rows", "To read" if result.status == "planned" else "Size"]
        headers += ["Columns"] if any(file.columns for file in result.files) else []
        rows = [
            (f.path, f"{f.rows:,}" if f.rows else None, size(f.bytes), ", ".join(f.columns))[: len(headers)]
            for f in result.files[:_ROWS_SHOWN]
        ]
        yield table(headers, rows, numeric=(1, 2))
    if len(result.files) > _ROWS_SHOWN:
        yield text(f"  and {len(result.files) - _ROWS_SHOWN:,} more; --json lists them", "dim")
    if result.files and result.hold_until and result.status != "planned":
        yield text(_hold(result.hold_until))
    yield from (text(f"Note: {note}", "dim") for note in result.notes)
    yield from skipped([gap for gap in result.gaps if not gap.failed], title="Gaps")
    yield from skipped(result.skipped)


def _hold(until: datetime) -> str:
    if until <= datetime.now(UTC):
        return "Nothing is on hold: the next run may take the same data again."
    end = "for good" if until.year == 9999 else f"until {moment(until)}"
    return f"Restored files are on hold {end}, so runs skip them."


@render.register
def _verify(result: VerifyResult) -> Screen:
    checked = f"{plural(result.parts, 'part')} ({size(result.bytes)}) of {plural(result.files, 'file')}"
    if result.problems:
        yield text(f"{result.policy}: {plural(len(result.problems), 'problem')} among {checked}.", "bold red")
    elif result.parts:
        yield text(f"{result.policy}: Everything archived can be restored: {checked}.", "bold green")
    else:
        yield text(f"{result.policy}: Nothing is archived.", "bold")
    for problem in result.problems:
        yield indented(f"{problem.kind}: {problem.path}: {problem.cause}")
    yield from (text(note, "dim") for note in result.notes)


@render.register
def _index(result: IndexResult) -> Screen:
    yield text(f"{result.policy}: Indexed {plural(result.files, 'file')}, {size(result.bytes)}.", "bold")
    yield facts(
        [
            ("Tables", f"{result.tables:,}, with {plural(result.rows, 'row')}"),
            ("Opened", f"{result.opened:,} new or changed"),
            ("Catalog", result.catalog),
        ]
    )
    yield from skipped(result.skipped)


@render.register
def _status(status: PolicyStatus) -> Screen:
    last = status.last_run
    yield text(status.policy, "bold")
    used = (
        status.max_loss is not None
        and f"{points(max(status.loss_bound or 0, 0))} of {points(status.max_loss)} points used"
    )
    yield facts(
        [
            ("Source", status.source),
            ("Hot", None if status.hot_bytes is None else size(status.hot_bytes)),
            ("Reclaimed", f"{size(status.reclaimed_bytes)} from {plural(status.files_thinned, 'file')}"),
            ("Archived", f"{size(status.archived_bytes)}, {plural(status.archived_rows, 'row')}"),
            *(("", f"{size(t.bytes)} in {t.tier} {t.storage_class or ''}".rstrip()) for t in status.tiers),
            ("Deleted", plural(status.deleted_rows, "row") if status.deleted_rows else None),
            (
                "Lost",
                f"{plural(status.lost_rows, 'row')}, with damaged or missing parts"
                if status.lost_rows
                else None,
            ),
            ("Saving", saved(status.saving) if status.files_thinned else None),
            ("Loss budget", used or None),
            (
                "Last run",
                f"{moment(last.time)}, {last.status.replace('_', ' ')} ({last.run})" if last else "never",
            ),
            ("Next run", status.next_run and moment(status.next_run)),
            (
                "Unfinished",
                status.unfinished_run and f"{status.unfinished_run} is under way or was interrupted",
            ),
        ]
    )
    if status.problems:
        yield text("The archive is damaged. `verify` checks all of it, and `repair` mends it.", "bold red")
    for problem in status.problems[:_ROWS_SHOWN]:
        yield indented(f"{problem.kind}: {problem.path}: {problem.cause}")


@render.register
def _statuses(statuses: Statuses) -> Screen:
    if not statuses.policies and not statuses.errors:
        yield text("No policy has been used with this state folder. Name one: status POLICY")
    for i, status in enumerate(statuses.policies):
        yield from [""] if i else []
        yield from _status(status)
    yield from (text(error, "red") for error in statuses.errors)


@render.register
def _file_status(status: FileStatus) -> Screen:
    said = f"was thinned by the policy {status.policy}" if status.thinned else "has not been thinned"
    yield text(f"{status.path} {'is not known' if status.thinned is None else said}.", "bold")
    if status.note:
        yield text(sentence(status.note))
    if status.thinned and status.rows_hot is not None:
        yield text(f"It has {status.rows_hot:,} of its {status.rows_original:,} rows.")
    if status.takes:
        taken = {"file": "the whole file"}
        rows = [
            (
                moment(take.time),
                ", ".join(take.steps),
                taken.get(take.kind) or ", ".join(take.columns) or plural(take.rows, "row"),
                take.archived_in or "deleted",
            )
            for take in status.takes
        ]
        yield table(("When", "Step", "Taken", "Now"), rows)
    if status.undo:
        yield text("To get the data back:")
        yield verbatim(f"  {status.undo}")


@render.register
def _report(report: Report) -> Screen:
    if report.result:
        yield from _run(report.result)
    elif not report.history:
        yield text(f"{report.policy}: No run or plan yet.", "bold")
    if report.totals.files_thinned:
        yield from (*heading("Saving"), indented(sentence(saved(report.saving))))
    if report.history:
        yield from heading("History")
        rows = [
            (
                past.run,
                past.status.replace("_", " "),
                f"{past.rows_taken:,}",
                size(past.reclaimed) if past.reclaimed else None,
                None if past.loss_bound is None else points(past.loss_bound),
            )
            for past in report.history[-_ROWS_SHOWN:]
        ]
        yield table(("Run", "Status", "Rows taken", "Reclaimed", "Loss bound"), rows, numeric=(2, 3, 4))
    if report.html:
        yield from ("", text(f"Wrote {report.html}"))

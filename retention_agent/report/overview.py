"""The results of `status` and `report` as terminal text."""

from retention_agent.ledger.marks import FileMark
from retention_agent.report.archiving import Facts, problem_lines, show_run
from retention_agent.report.layout import Screen, facts, heading, headline, indented, table, text, verbatim
from retention_agent.report.status import FileStatus, FolderSummary, PolicyStatus, Report, Statuses
from retention_agent.report.wording import (
    bounded_loss,
    describe_saving,
    moment,
    plural,
    points,
    sentence,
    size,
)

_ITEMS_SHOWN = 20


def show_status(status: PolicyStatus) -> Screen:
    yield from (text(status.policy, "bold"), facts(_status_facts(status)))
    if status.problems:
        yield text("The archive is damaged. Run `verify` to check all of it, then `repair`.", "bold red")
    yield from problem_lines(status.problems[:_ITEMS_SHOWN])


def _status_facts(status: PolicyStatus) -> Facts:
    yield "Source", status.source
    if status.hot_bytes is not None:
        yield "Source size", size(status.hot_bytes)
    yield "Reclaimed", f"{size(status.reclaimed_bytes)} from {plural(status.files_thinned, 'file')}"
    yield "Archived", f"{size(status.archived_bytes)}, {plural(status.archived_rows, 'row')}"
    for tier in status.tiers:
        yield "", f"{size(tier.bytes)} in {tier.tier} {tier.storage_class or ''}".rstrip()
    if status.deleted_rows:
        yield "Deleted", plural(status.deleted_rows, "row")
    if status.lost_rows:
        yield "Lost", f"{plural(status.lost_rows, 'row')}, in damaged or missing archive files"
    if status.files_thinned:
        yield "Saving", describe_saving(status.saving)
    for one in status.targets:
        loss = "none so far" if one.loss_bound is None else bounded_loss(max(one.loss_bound, 0), one.kind)
        yield (
            "Guard",
            f"loss for {one.target}: {loss} (the limit is {points(one.max_loss)}); rules don't count",
        )
    last = status.last_run
    yield (
        "Last run",
        f"{moment(last.time)}, {last.status.replace('_', ' ')} ({last.run})" if last else "never",
    )
    if status.next_run:
        yield "Next run", moment(status.next_run)
    if status.unfinished_run:
        yield "Unfinished", f"{status.unfinished_run} is under way or was interrupted"


def show_statuses(statuses: Statuses) -> Screen:
    if not statuses.policies and not statuses.errors:
        yield text("No policy has been used with this state folder. Name one: status POLICY")
    for i, status in enumerate(statuses.policies):
        yield from [""] if i else []
        yield from show_status(status)
    yield from (text(error, "red") for error in statuses.errors)


def show_file_status(status: FileStatus) -> Screen:
    messages = {
        True: f"has had data removed by the policy {status.policy}"
        if status.policy
        else "has had data removed",
        False: "has had no data removed",
        None: "is not known",
    }
    yield text(f"{status.path} {messages[status.thinned]}.", "bold")
    if status.note:
        yield text(sentence(status.note))
    if status.folder:
        yield facts(_folder_facts(status, status.folder))
    elif status.thinned and status.rows_hot is not None:
        share = "" if status.kept is None else f" ({_percent(status.kept)})"
        yield text(f"It has {status.rows_hot:,} of its {status.rows_original:,} rows{share}.")
    if status.mark and not status.takes:
        yield facts(_mark_facts(status.mark))
    if status.takes:
        rows = [
            (
                moment(take.time),
                ", ".join(take.steps),
                "the whole file"
                if take.kind == "file"
                else ", ".join(take.columns) or plural(take.rows, "row"),
                take.archived_in or "deleted",
            )
            for take in status.takes
        ]
        yield table(("When", "Step", "Removed", "Now"), rows)
    if status.undo:
        yield from (text("To get the data back:"), verbatim(f"  {status.undo}"))


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _mark_facts(mark: FileMark) -> Facts:
    if mark.columns_removed:
        yield "Columns", f"values were removed from {mark.columns_removed:,}"
    if mark.rest:
        yield "The rest", f"is {mark.rest}" + (f"; the archive is {mark.archive}" if mark.archive else "")
    if mark.expires:
        yield "Expiry", f"archived data is deleted from {mark.expires}"
    yield from (("Source", mark.source), ("Ledger", mark.ledger))


def _folder_facts(status: FileStatus, folder: FolderSummary) -> Facts:
    yield "Thinned", f"{folder.files_thinned:,} of {plural(folder.files, 'file')}"
    if status.kept is not None:
        yield (
            "They have",
            f"{status.rows_hot:,} of their {status.rows_original:,} rows ({_percent(status.kept)})",
        )
    if folder.files_without_figures:
        yield (
            "Not counted",
            f"{plural(folder.files_without_figures, 'file')} with a mark of an earlier release",
        )
    if folder.files_unreadable:
        yield "Unreadable", plural(folder.files_unreadable, "file")
    if folder.rows_deleted:
        yield "Deleted", plural(folder.rows_deleted, "row")
    yield from (("Policy", name) for name in folder.policies)
    yield from (("Archive", path) for path in folder.archives)


def show_report(report: Report) -> Screen:
    if report.result:
        yield from show_run(report.result)
    elif not report.history:
        yield headline(report.policy, "No run or plan yet.")
    if report.totals.files_thinned:
        yield from (*heading("Saving"), indented(sentence(describe_saving(report.saving))))
    if report.history:
        yield from heading("History")
        rows = [
            (
                past.run,
                past.status.replace("_", " "),
                f"{past.rows_taken:,}",
                size(past.reclaimed) if past.reclaimed else None,
                None if past.loss_bound is None else bounded_loss(past.loss_bound, past.loss_kind),
            )
            for past in report.history[-_ITEMS_SHOWN:]
        ]
        yield table(("Run", "Status", "Rows removed", "Reclaimed", "Loss so far"), rows, numeric=(2, 3))
    if report.html:
        yield from ("", text(f"Wrote {report.html}"))

"""The results of `status` and `report` as terminal text."""

from retention_agent.report.archiving import Facts, problem_lines, show_run
from retention_agent.report.layout import Screen, facts, heading, headline, indented, table, text, verbatim
from retention_agent.report.status import FileStatus, PolicyStatus, Report, Statuses
from retention_agent.report.wording import describe_saving, moment, plural, points, sentence, size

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
    if status.max_loss is not None:
        used = points(max(status.loss_bound or 0, 0))
        yield (
            "Guard",
            f"has used {used} of its {points(status.max_loss)} points of accuracy; rules don't count",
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
        True: f"has had data removed by the policy {status.policy}",
        False: "has had no data removed",
        None: "is not known",
    }
    yield text(f"{status.path} {messages[status.thinned]}.", "bold")
    if status.note:
        yield text(sentence(status.note))
    if status.thinned and status.rows_hot is not None:
        yield text(f"It has {status.rows_hot:,} of its {status.rows_original:,} rows.")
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
                None if past.loss_bound is None else points(past.loss_bound),
            )
            for past in report.history[-_ITEMS_SHOWN:]
        ]
        yield table(("Run", "Status", "Rows removed", "Reclaimed", "Loss, at most"), rows, numeric=(2, 3, 4))
    if report.html:
        yield from ("", text(f"Wrote {report.html}"))

"""The results of `erase`, `repair`, `dismiss` and `adopt` as terminal text."""

from retention_agent.ledger.results import AdoptResult, DismissResult, EraseResult, RepairResult, RowCounts
from retention_agent.report.layout import Screen, facts, headline, notes, skipped, table, text
from retention_agent.report.wording import plural, size

_FILES_SHOWN = 20


def _counts_by_place(counts: RowCounts) -> str:
    return (
        f"{counts.hot:,} in the source, {counts.archive:,} in the archive, "
        f"{counts.reserve:,} in the guard's test rows"
    )


def show_erase(result: EraseResult) -> Screen:
    rows, planned = plural(result.erased.hot + result.erased.archive, "row"), result.status == "planned"
    messages = {
        "erased": f"Erased {rows}. A second search found none left.",
        "planned": f"Would erase {rows}. This can't be undone.",
        "thawing": f"Erased {rows}; the rest is being retrieved from Glacier. Run this again later.",
        "incomplete": f"Erased {rows}, but some remain or could not be searched.",
    }
    colour = {"erased": "green", "incomplete": "red"}.get(result.status, "")
    yield headline(result.policy, messages[result.status], colour)
    yield facts(
        [
            ("To erase" if planned else "Erased", _counts_by_place(result.erased)),
            ("Old versions", plural(result.old_versions, "object version") if result.old_versions else None),
            ("Would remain" if planned else "Remaining", _counts_by_place(result.remaining)),
        ]
    )
    yield from notes(result.notes)
    yield from skipped(result.skipped, title="Not erased")


def show_repair(result: RepairResult) -> Screen:
    messages = {
        "repaired": "Repaired. Runs can go on.",
        "planned": "Would repair the following.",
        "nothing_to_do": "Nothing was repaired." if result.skipped else "Nothing needs repair.",
    }
    yield headline(result.policy, messages[result.status])
    yield from skipped(result.mended, title="Repairs")
    yield from skipped(result.lost, title="Lost")
    yield from skipped(result.skipped, title="Left as it is")


def show_dismiss(result: DismissResult) -> Screen:
    if not result.files:
        yield headline(result.policy, "Those files are dismissed already.")
        return
    yield headline(result.policy, f"Dismissed {plural(len(result.files), 'file')}.")
    rows = [(file.path, f"{file.rows:,}", size(file.bytes)) for file in result.files[:_FILES_SHOWN]]
    yield table(("File", "Archived rows", "Size"), rows, numeric=(1, 2))
    yield text("Their data stays in the archive until it expires, and `restore --to DIR` still writes it.")


def show_adopt(result: AdoptResult) -> Screen:
    if result.status == "nothing_to_do":
        yield headline(result.policy, "Nothing has moved.")
        return
    yield headline(result.policy, f"The ledger in {result.ledger} belongs to {result.source}.", "green")
    if result.discarded:
        files = plural(result.released_files, "file")
        yield text(
            f"The archive of {result.discarded} is given up. Treated as new data from now on: {files}."
        )
    else:
        yield text(f"Found {plural(result.files, 'source file')} and {plural(result.parts, 'archive file')}.")
    if result.detached:
        yield text(f"Changed or deleted by their owners: {plural(result.detached, 'file')}; see `verify`.")

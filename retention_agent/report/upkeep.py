"""The results of `erase`, `repair`, `dismiss` and `adopt` as terminal text."""

from retention_agent.ledger.results import AdoptResult, DismissResult, EraseResult, RepairResult, RowCounts
from retention_agent.report.layout import Screen, facts, skipped, table, text
from retention_agent.report.wording import plural, size

_FILES_SHOWN = 20


def _places(counts: RowCounts) -> str:
    return (
        f"{counts.hot:,} in the source, {counts.archive:,} in the archive, {counts.reserve:,} in the reserve"
    )


def show_erase(result: EraseResult) -> Screen:
    rows, planned = plural(result.erased.hot + result.erased.archive, "row"), result.status == "planned"
    said = {
        "erased": f"Erased {rows}. A second search found none left.",
        "planned": f"Would erase {rows}. This can't be undone.",
        "thawing": f"Erased {rows}; parts are thawing. Run this again later.",
        "incomplete": f"Erased {rows}, but some remain or could not be searched.",
    }
    style = {"erased": "bold green", "incomplete": "bold red"}.get(result.status, "bold")
    yield text(f"{result.policy}: {said[result.status]}", style)
    yield facts(
        [
            ("To erase" if planned else "Erased", _places(result.erased)),
            ("Old versions", plural(result.old_versions, "object version") if result.old_versions else None),
            ("Would remain" if planned else "Remaining", _places(result.remaining)),
        ]
    )
    yield from (text(f"Note: {note}", "dim") for note in result.notes)
    yield from skipped(result.skipped, title="Not erased")


def show_repair(result: RepairResult) -> Screen:
    said = {
        "repaired": "Repaired. Runs can go on.",
        "planned": "Would repair the following.",
        "nothing_to_do": "Nothing was repaired." if result.skipped else "Nothing needs repair.",
    }
    yield text(f"{result.policy}: {said[result.status]}", "bold")
    yield from skipped(result.mended, title="Mended")
    yield from skipped(result.lost, title="Lost")
    yield from skipped(result.skipped, title="Left as it is")


def show_dismiss(result: DismissResult) -> Screen:
    if not result.files:
        yield text(f"{result.policy}: Those files are dismissed already.", "bold")
        return
    yield text(f"{result.policy}: Dismissed {plural(len(result.files), 'file')}.", "bold")
    rows = [(file.path, f"{file.rows:,}", size(file.bytes)) for file in result.files[:_FILES_SHOWN]]
    yield table(("File", "Archived rows", "Size"), rows, numeric=(1, 2))
    yield text("Their parts stay until they expire, and `restore --to DIR` still writes them.")


def show_adopt(result: AdoptResult) -> Screen:
    if result.status == "nothing_to_do":
        yield text(f"{result.policy}: Nothing has moved.", "bold")
        return
    yield text(f"{result.policy}: The ledger in {result.ledger} belongs to {result.source}.", "bold green")
    if result.discarded:
        files = plural(result.released_files, "file")
        yield text(f"The archive of {result.discarded} is given up. Taken for new data from now on: {files}.")
    else:
        yield text(f"Found {plural(result.files, 'file')} and {plural(result.parts, 'part')}.")
    if result.detached:
        yield text(f"Changed or deleted by their owners: {plural(result.detached, 'file')}; see `verify`.")

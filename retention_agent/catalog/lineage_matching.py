"""Which file continues which lineage: intact, appended to, renamed, or none."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from retention_agent.catalog.file_record import FileRecord, KnownContents
from retention_agent.ledger.content import Content
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.state import LedgerState


def candidate_lineages(state: LedgerState) -> list[Lineage]:
    """Every state that a file can be in, newest first: a pending swap may or may not have happened."""
    versions = [*state.files.values(), *map(state.after, state.pending)]
    return [file for file in reversed(versions) if file.content]


def is_appendable(file: Lineage) -> bool:
    return file.layout is not None and file.layout.format != "parquet"


def is_emptied(file: Lineage) -> bool:
    """Whether the agent has taken all its rows, so that any file with its header looks like an append."""
    return bool(file.takes) and not file.ids


def known_contents(files: Iterable[Lineage]) -> KnownContents:
    known: KnownContents = {}
    for file in files:
        for take in file.takes:
            known.setdefault(take.before, None)
        if file.content:
            known[file.content] = file.layout
    return known


def continues(record: FileRecord, file: Lineage) -> bool:
    """Whether a file has the lineage's content, or that content with rows appended."""
    if record.content == file.content:
        return True
    if file.content is None or file.content not in record.starts or not is_appendable(file):
        return False
    if is_emptied(file) and not record.marked:
        return False
    # If the last rows were taken and the owner put the original back, it only looks like an append.
    return not any(
        take.before in record.starts and take.before.size > file.content.size for take in file.takes
    )


def match_lineages(
    files: list[Lineage], records: Mapping[str, FileRecord], selected: Mapping[str, int]
) -> dict[str, Lineage]:
    """By path, the lineage that the file there continues. A file in its own place has first claim.

    A rename is followed only to the files that the policy selects, given with their modification times.
    """
    found: dict[str, Lineage] = {}
    claimed: set[str] = set()

    def claim(path: str, file: Lineage) -> None:
        if path not in found and file.id not in claimed and continues(records[path], file):
            found[path] = file
            claimed.add(file.id)

    # Of two states that a file begins with, the longer says more.
    ranked = sorted(files, key=lambda file: -(file.content.size if file.content else 0))
    for file in ranked:
        if file.path in records and (not is_emptied(file) or records[file.path].content == file.content):
            claim(file.path, file)
    holders: dict[Content | None, list[str]] = defaultdict(list)
    for path in sorted((records.keys() - found.keys()) & selected.keys()):
        for content in {records[path].content, *records[path].starts}:
            holders[content].append(path)
    for file in ranked:
        for path in holders.get(file.content, ()):
            # A file with no rows left is just like any other, but for the time that a rename keeps.
            if file.ids or (records[path].content == file.content and selected[path] == file.mtime_ns):
                claim(path, file)
    # Last, since another thinned file may have been renamed to its name.
    for file in ranked:
        if file.path in records:
            claim(file.path, file)
    return found

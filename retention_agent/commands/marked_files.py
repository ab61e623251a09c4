"""What the marks on a file, or on a folder's files, say. It needs no policy, ledger or state folder."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from retention_agent.catalog.paths import HIDDEN_PATH
from retention_agent.datasets.base import Dataset
from retention_agent.errors import FileError
from retention_agent.formats.registry import format_name
from retention_agent.ledger.footer_marks import read_footer_mark
from retention_agent.ledger.marks import REQUESTS_AT_ONCE, FileMark
from retention_agent.report.status import FileStatus, FolderSummary


def read_mark(source: Dataset, key: str, size: int) -> FileMark | None:
    """A file's mark, from a Parquet footer if that has one. Raises `FileError` if there is no telling."""
    attribute = FileMark.on(source, key)
    try:
        in_footer = read_footer_mark(source, key, size) if format_name(key) == "parquet" else None
    except FileError:
        if attribute is None:
            raise
        return attribute
    return in_footer or attribute


def marked_file_status(source: Dataset, key: str, size: int, shown: str) -> FileStatus:
    try:
        mark = read_mark(source, key, size)
    except FileError as error:
        return FileStatus(shown, thinned=None, note=str(error))
    if mark is None and format_name(key) == "parquet":
        return FileStatus(shown, thinned=False, note="it has no mark")
    if mark is None:
        note = "it has no mark, but a copy of a thinned file may have lost that; name the policy to be sure"
        return FileStatus(shown, thinned=None, note=note)
    return FileStatus(
        shown,
        thinned=True,
        policy=mark.policy,
        rows_original=mark.rows_original,
        rows_hot=mark.rows,
        kept=mark.kept,
        mark=mark,
        note="this is what its mark says, as of the policy's last change to it",
    )


def folder_status(source: Dataset, is_s3: bool, shown: str) -> FileStatus:
    """The sum of the marks of all files in a folder and below it."""
    listing = source.list()
    sizes = zip(listing["key"].to_pylist(), listing["size"].to_pylist(), strict=True)
    files = [(key, size) for key, size in sizes if not re.search(HIDDEN_PATH, key)]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        answers = list((threads.map if is_s3 else map)(partial(_mark_or_error, source), files))
    marks = [answer for answer in answers if isinstance(answer, FileMark)]
    unreadable = sum(isinstance(answer, FileError) for answer in answers)
    rows, original = sum(m.rows or 0 for m in marks), sum(m.rows_original or 0 for m in marks)
    summary = FolderSummary(
        files=len(files),
        files_thinned=len(marks),
        files_without_figures=sum(mark.rows is None for mark in marks),
        files_unreadable=unreadable,
        rows_deleted=sum(mark.rows_deleted or 0 for mark in marks),
        policies=tuple(sorted({mark.policy for mark in marks})),
        archives=tuple(sorted({mark.archive for mark in marks if mark.archive})),
    )
    return FileStatus(
        shown,
        thinned=True if marks else None if unreadable else False,
        policy=summary.policies[0] if len(summary.policies) == 1 else None,
        rows_original=original or None,
        rows_hot=rows if original else None,
        kept=rows / original if original else None,
        folder=summary,
        note="this is what the marks say; a file that was archived or deleted whole leaves none",
    )


def _mark_or_error(source: Dataset, file: tuple[str, int]) -> FileMark | FileError | None:
    try:
        return read_mark(source, *file)
    except FileError as error:
        return error

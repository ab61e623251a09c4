"""Keeps selectors away from test and validation data, and the guard from training on it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import read_rows
from retention_agent.catalog.inventory import SourceFile
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.arrays import to_array, to_mask
from retention_agent.ledger.results import Skip
from retention_agent.planner.draft import Draft, updated
from retention_agent.policy.model import Policy
from retention_agent.runtime.pool import Pool

_NAMES = r"(test(s|ing)?|val(id(ation)?)?|dev|eval(uation)?|hold[_-]?out|held[_-]?out)([_-]?(set|data))?"
_AS_WORD = rf"(?i)(^|[^a-z]){_NAMES}([^a-z]|$)"
_CAMEL_CASE = re.compile(r"(?<=[A-Za-z])(?=[A-Z][a-z])")
_SPLIT_COLUMN = re.compile(
    r"(?i)(.*[\W_])?(split|set|subset|dataset|partition|fold|stage|phase|usage)([\W_](name|type))?"
)
_FLAG_COLUMN = re.compile(rf"(?i)((is|in)[\W_]?)?({_NAMES}|(?P<training>train(ing)?))")
_AMBIGUOUS_FLAG = re.compile(r"(?i)test|val|train(ing)?|((is|in)[\W_]?)?(valid|dev)")
"""These may mark an experiment's arm or a sound record, so they count only for a minority of a file."""
_MAX_MINORITY = 1 / 3
_TRUE, _FALSE = "1|true", "0|false"


def mark_evaluation_data(context: TaskContext, pool: Pool, drafts: list[Draft]) -> list[Draft]:
    """Finds the rows that a path or a split column names as evaluation data, and makes them ineligible."""
    policy = context.policy
    if not policy.protect.evaluation or all(step.is_rule for step in policy.forget):
        return drafts
    in_named_folder = re.fullmatch(_NAMES, PurePosixPath(policy.source.path).name, re.IGNORECASE)
    tables = [draft for draft in drafts if draft.file.rows]
    named = {draft.path: draft for draft in tables if in_named_folder or _is_named(draft.path)}
    changed = [_with_rows(draft, draft.file.lineage.ids) for draft in named.values()]
    if any(draft.eligible or draft.takes for draft in tables if draft.path not in named):
        to_read = [
            draft for draft in tables if draft.path not in named and _split_columns(policy, draft.file)
        ]
        answers = pool.map(
            "Finding evaluation rows", partial(_read_split, context), [d.file for d in to_read]
        )
        for draft, (_, rows) in zip(to_read, answers, strict=True):
            if isinstance(rows, FileError):
                changed.append(draft.skipped_for_error(rows))
            elif rows:
                changed.append(_with_rows(draft, rows))
    return updated(drafts, changed)


def evaluation_notes(policy: Policy, drafts: list[Draft]) -> Iterator[str]:
    """Says where files are thinned around their evaluation rows."""
    if mixed := [draft for draft in drafts if draft.takes and 0 < len(draft.evaluation) < draft.file.rows]:
        columns = ", ".join(sorted({repr(name) for d in mixed for name in _split_columns(policy, d.file)}))
        yield (
            f"Selectors leave {sum(len(draft.evaluation) for draft in mixed):,} test or validation rows "
            f"whole, as marked by {columns}. Figures over these and the other rows together need `_weight`."
        )


def _is_named(path: str) -> bool:
    """Whether a path names evaluation data. A partition's key counts only if it is a flag."""
    for segment in path.split("/"):
        key, _, value = segment.rpartition("=")
        if (flag := _FLAG_COLUMN.fullmatch(key)) and not _AMBIGUOUS_FLAG.fullmatch(key):
            if re.fullmatch(_FALSE if flag["training"] else _TRUE, value, re.IGNORECASE):
                return True
        elif re.search(_AS_WORD, _CAMEL_CASE.sub("_", value)):
            return True
    return False


def _with_rows(draft: Draft, rows: BitMap) -> Draft:
    draft = replace(draft, evaluation=rows, eligible=draft.eligible - rows, judged=draft.judged - rows)
    if not draft.changeable or len(rows) < draft.file.rows:
        return draft
    reason = "test or validation data, which selectors leave whole; `protect.evaluation: false` lets them in"
    return draft.with_reason(Skip(draft.path, reason))


def _split_columns(policy: Policy, file: SourceFile) -> set[str]:
    """The lower-case names of the columns that may hold a split's name, or flag evaluation rows."""
    return {
        column.name.lower()
        for column in (file.layout.columns if file.layout else ())
        if (column.kind == "text" and _SPLIT_COLUMN.fullmatch(column.name))
        or (column.kind in ("boolean", "integer") and _FLAG_COLUMN.fullmatch(column.name))
    } - {target.column.lower() for target in policy.target}


def _read_split(context: TaskContext, file: SourceFile) -> BitMap:
    found = {name: BitMap() for name in _split_columns(context.policy, file)}
    for ids, table in read_rows(context, file, set(found)):
        for name, column in zip(map(str.lower, table.column_names), table.columns, strict=True):
            text, flag = pc.fill_null(column.cast(pa.string()), ""), _FLAG_COLUMN.fullmatch(name)
            if flag and not _matching(text, f"^(|{_TRUE}|{_FALSE})$").all():
                found.pop(name, None)  # a number that is merely called `val`
            elif name in found:
                pattern = f"^({_FALSE if flag['training'] else _TRUE})$" if flag else _AS_WORD
                found[name] |= rowset.from_ids(ids[_matching(text, pattern)])
    most = _MAX_MINORITY * max(file.lineage.rows, file.rows)
    return BitMap().union(
        *(rows for name, rows in found.items() if len(rows) <= most or not _AMBIGUOUS_FLAG.fullmatch(name))
    )


def _matching(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return to_mask(to_array(pc.match_substring_regex(text, pattern, ignore_case=True)))

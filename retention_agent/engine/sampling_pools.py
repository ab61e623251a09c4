"""The pools of rows that selectors chose from, by which `query` weights the rows that stayed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import read_rows
from retention_agent.catalog.inventory import SourceFile
from retention_agent.engine.reserve_update import planned_files
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.ledger.plan import FilePlan, Plan
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.labels import StepLabel
from retention_agent.rules.steps import is_selector_label
from retention_agent.runtime.pool import Pool

_EQUAL_CHANCE = {"balanced", "random"}
"""The selectors that give every row of a pool the same chance to stay."""


def selected_rows(steps: Mapping[str, BitMap]) -> dict[str, BitMap]:
    """Of the rows by step, those that selectors took. Rules, `duplicates` and `erase` don't sample."""
    return {label: rows for label, rows in steps.items() if is_selector_label(label)}


def is_fair_sample(steps: Mapping[str, BitMap]) -> bool:
    """Whether selectors took some of these rows, and all of them by equal chance."""
    names = {StepLabel.parse(label).selector for label in selected_rows(steps)}
    return bool(names) and names <= _EQUAL_CHANCE


def without_spared_classes(context: TaskContext, pool: Pool, state: LedgerState, plan: Plan) -> Plan:
    """The plan without the classes in its pools of which it takes no row from any file.

    Those rows had no chance to go: they are of a rare class that is kept whole, or have no label.
    """
    items = [item for item in plan.files if item.pool and is_fair_sample(item.rows)]
    if not (items and context.policy.target):
        return plan
    impact = plan.result.impact
    has_classes = impact is not None and (impact.targets or (impact,))[0].task == "classification"
    task = partial(_classes, context, has_classes)
    taken, untouched = set[str | None](), {}
    for (item, _), answer in pool.map("Counting classes", task, planned_files(state, plan, items)):
        # A file that can't be read fails again when it is rewritten, and is reported then.
        if not isinstance(answer, FileError):
            taken |= answer[0]
            untouched[item.file.id] = answer[1]

    def narrowed(item: FilePlan) -> FilePlan:
        spared = [rows for label, rows in untouched.get(item.file.id, {}).items() if label not in taken]
        return replace(item, pool=item.pool.difference(*spared)) if spared else item

    return replace(plan, files=tuple(map(narrowed, plan.files)))


def _classes(
    context: TaskContext, has_classes: bool, task: tuple[FilePlan, SourceFile]
) -> tuple[set[str | None], dict[str | None, BitMap]]:
    """The classes that selectors take rows of in one file, and its pool's rows of each other class.

    None is the class of rows without a label. A numeric target has only one more, for all other rows.
    """
    item, file = task
    leaving = BitMap().union(*selected_rows(item.rows).values())
    wanted = item.pool.difference(*item.rows.values()) | leaving
    taken, others = set[str | None](), defaultdict[str | None, BitMap](BitMap)
    for ids, table in read_rows(context, file, {context.policy.target[0].column.lower()}, wanted):
        values = table.column(0).combine_chunks() if table.num_columns else pa.nulls(len(ids))
        labels = pc.if_else(values.is_null(nan_is_null=True), None, _as_text(values) if has_classes else "")
        encoded = labels.dictionary_encode(null_encoding="encode")
        names, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        taken.update(names[code] for code in np.unique(codes[rowset.isin(ids, leaving)]))
        for code, name in enumerate(names):
            if name not in taken:
                others[name] |= rowset.from_ids(ids[codes == code])
    return taken, {name: rows for name, rows in others.items() if name not in taken}


def _as_text(values: pa.Array) -> pa.Array:
    """Labels as text, so that files whose target has different types agree."""
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        return pa.array(map(repr, values.to_pylist()), pa.string())

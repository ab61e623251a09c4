"""Read-only SQL over hot and archived data."""

import csv
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from types import SimpleNamespace
from typing import Any, TextIO

import duckdb
import pyarrow as pa

from retention_agent.catalog.row_sources import Wanted
from retention_agent.catalog.sql import confine, connect, quote_name, syntax_tree
from retention_agent.commands.query_views import ORIGINS, VIEWS, Views
from retention_agent.errors import RetentionError, UsageError
from retention_agent.ledger.results import Skip, listed
from retention_agent.report.layout import RecordList, Screen, skipped, text
from retention_agent.report.terminal import render
from retention_agent.report.wording import plural, printable
from retention_agent.workspace import Workspace

Row = tuple[Any, ...]
_EVERY_COLUMN = {"STAR", "NATURAL", "POSITIONAL_REFERENCE", "PIVOT"}
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
_NATIVE = ("BOOLEAN", "INT", "INTEGER", "DOUBLE", "VARCHAR")
_CELLS_A_FETCH = 20_000
_BYTES_A_CELL = 300


@dataclass(frozen=True)
class QueryResult:
    policy: str
    columns: tuple[str, ...]
    rows: tuple[dict[str, Any], ...]
    """Empty when they were written as CSV."""
    truncated: bool
    """There are more rows than were asked for."""
    complete: bool
    """There are no gaps."""
    gaps: tuple[Skip, ...]
    """What the views lack. Data that the policy deleted is a gap that is not `failed`."""

    @property
    def exit_code(self) -> int:
        return 4 * any(gap.failed for gap in self.gaps)


def _leaves(tree: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a syntax tree, with its key. Two kinds of name get a key of their own."""
    if isinstance(tree, dict):
        if tree.get("type") == "BASE_TABLE":
            yield "row", (tree.get("alias") or tree["table_name"]).lower()
        elif tree.get("type") == "COLUMN_REF":
            yield "value", tree["column_names"][-1].lower()
        for name, child in tree.items():
            yield from _leaves(child, name)
    elif isinstance(tree, list):
        for child in tree:
            yield from _leaves(child, key)
    elif isinstance(tree, str):
        yield key, tree


def _needs(sql: str) -> tuple[list[str], Wanted, list[str]]:
    """The views, their columns and the origin columns that the SQL could be using."""
    tree = syntax_tree(sql)
    if tree["error"] and tree["error_type"] == "parser":
        raise UsageError(f"the SQL can't be parsed: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise UsageError(f"`query` only reads: give it one SELECT over {', '.join(VIEWS)}")
    leaves = set(_leaves(tree))
    words = {word.lower() for _, word in leaves}
    tables = {word.lower() for key, word in leaves if key == "table_name"}
    # SQL can use columns without naming them: by `*`, by position, or by taking a whole row as a value.
    unnamed = any(
        word in _EVERY_COLUMN or key == "column_name_alias" or (key == "row" and ("value", word) in leaves)
        for key, word in leaves
    )
    wanted = None if unnamed else words
    return [name for name in VIEWS if name in tables], wanted, [name for name in ORIGINS if name in words]


def _without_semicolon(sql: str) -> str:
    """The statement becomes a subquery. Only the tokenizer can tell its end from a `;` in a text."""
    data = sql.encode()
    return data[: next((at for at, _ in duckdb.tokenize(sql) if data[at : at + 1] == b";"), None)].decode()


def _plain_columns(answer: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Python's own types can't hold every time or nested value, so DuckDB writes those as text."""
    answer, expressions = answer.select("*"), []
    for name, kind in zip(map(quote_name, answer.columns), map(str, answer.types), strict=True):
        if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
            expressions.append(f"to_json({name})::VARCHAR AS {name}")
        elif kind == "FLOAT":
            expressions.append(f"{name}::VARCHAR::DOUBLE AS {name}")
        elif kind.endswith(_NATIVE) or kind.startswith("DECIMAL"):
            expressions.append(name)
        else:
            expressions.append(f"{name}::VARCHAR AS {name}")
    return answer.select(", ".join(expressions))


def _fetch(answer: duckdb.DuckDBPyRelation) -> Iterator[Row]:
    for batch in answer.to_arrow_reader(max(1, _CELLS_A_FETCH // len(answer.columns))):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _write_csv(out: TextIO, columns: Row, rows: Iterator[Row]) -> None:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    # The writer quotes a CR only while its lines end in CRLF, so they are shortened afterwards.
    writer = csv.writer(SimpleNamespace(write=lambda line: out.write(line[:-2] + "\n")))
    terminal = out.isatty()

    def cell(value: object) -> object:
        if isinstance(value, str):
            return "'" * value.startswith(_FORMULA) + (printable(value, keep="\n") if terminal else value)
        return json.dumps(value) if isinstance(value, bool) else value

    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)
    out.flush()


def _for_json(value: object) -> object:
    """A number that JSON's readers would round or reject stays text."""
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
        return int(value)
    if isinstance(value, Decimal):
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _collect(columns: Row, rows: Iterator[Row], room: int) -> Iterator[dict[str, Any]]:
    for row in rows:
        room -= sum(
            _BYTES_A_CELL + 4 * len(value) if isinstance(value, str) else _BYTES_A_CELL for value in row
        )
        if room < 0:
            raise UsageError("the result is too large for `limits.memory`; `--csv` writes any amount")
        yield dict(zip(columns, map(_for_json, row), strict=True))


def run_query(
    workspace: Workspace, sql: str, most_rows: int | None, out: TextIO | None, thaw: bool
) -> QueryResult:
    used, wanted, origins = _needs(sql)
    views, memory = Views(workspace, wanted, origins, thaw), workspace.policy.limits.memory
    with connect(memory // 3, workspace.context.local_scratch / "spill") as connection:
        for name in VIEWS:
            if name in used:
                connection.register(name, views.open(name))
            else:
                connection.execute(f"CREATE VIEW {name} AS SELECT error('name the view after FROM')")
        try:
            answer = _plain_columns(confine(connection).sql(_without_semicolon(sql)))
            columns, rows = tuple(answer.columns), _fetch(answer)
            if out:
                _write_csv(out, columns, rows)
            kept = tuple(_collect(columns, islice(rows, most_rows), memory // 2))
            truncated = next(rows, None) is not None
        except (duckdb.Error, pa.ArrowException) as error:
            raise views.failure or _complaint(error, list(views.gaps)) from None
    gaps = listed(list(views.gaps))
    return QueryResult(workspace.policy.name, columns, kept, truncated, not gaps, gaps)


def _complaint(error: Exception, gaps: list[Skip]) -> RetentionError:
    cause = str(error).splitlines()[0].partition("Error: ")[2] or str(error)
    if isinstance(error, duckdb.PermissionException):
        return UsageError(f"the SQL can reach no file and no network; it has the views {', '.join(VIEWS)}")
    if isinstance(error, duckdb.OutOfMemoryException | duckdb.IOException):
        return RetentionError(f"the query failed: {cause}. Raise `limits.memory`, or make room at --state")
    hints = [f"The views are {', '.join(VIEWS)}, and `DESCRIBE everything` lists the columns."]
    hints += [f"Not read: {gap.path}: {gap.reason}" for gap in gaps if gap.failed][:3]
    return UsageError("\n".join([f"the SQL failed: {cause}", *hints]))


@render.register
def _show(result: QueryResult) -> Screen:
    yield RecordList(result.columns, [tuple(row.values()) for row in result.rows])
    count = plural(len(result.rows), "row")
    yield text(f"Only the first {count} are shown; --csv gives all." if result.truncated else count, "dim")
    yield from skipped(result.gaps, title="Missing from the answer")

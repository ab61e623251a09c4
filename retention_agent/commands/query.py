"""Read-only SQL over the source and the archive."""

import csv
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from types import SimpleNamespace
from typing import Any, TextIO

import duckdb
import pyarrow as pa

from retention_agent.catalog.row_sources import ColumnFilter
from retention_agent.catalog.sql import confine, connect, quote_name, sql_of, syntax_tree
from retention_agent.commands.query_views import VIEWS, Views
from retention_agent.commands.query_weights import WEIGHT
from retention_agent.errors import RetentionError, UsageError
from retention_agent.ledger.results import Skip, skips_to_list
from retention_agent.report.results import QueryResult
from retention_agent.report.wording import printable
from retention_agent.workspace import Workspace

Row = tuple[Any, ...]
_ALL_COLUMN_NODES = {"STAR", "NATURAL", "POSITIONAL_REFERENCE", "PIVOT"}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")
_INTEGER_TYPES = {
    sign + name for sign in ("", "u") for name in ("tinyint", "smallint", "integer", "bigint", "hugeint")
}
_NATIVE_TYPES = {"boolean", "double", "decimal", "varchar", *_INTEGER_TYPES}
_CELLS_PER_FETCH = 20_000
_BYTES_PER_CELL = 300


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


def _references(sql: str) -> tuple[list[str], ColumnFilter, set[str]]:
    """The views and the columns that the SQL could be using, and all its names in lower case."""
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
        word in _ALL_COLUMN_NODES
        or key == "column_name_alias"
        or (key == "row" and ("value", word) in leaves)
        for key, word in leaves
    )
    wanted = None if unnamed else words
    return [name for name in VIEWS if name in tables], wanted, words


def _hot_aliases(table: dict[str, Any]) -> set[str]:
    """The names that the view `hot` has in a FROM clause."""
    if table["type"] == "JOIN":
        return _hot_aliases(table["left"]) | _hot_aliases(table["right"])
    is_hot = table["type"] == "BASE_TABLE" and table["table_name"].lower() == "hot"
    return {table["alias"].lower() or "hot"} if is_hot else set()


def _without_weight_in_star(sql: str) -> str:
    """The SQL without `_weight` in its outermost `*` over `hot`, so that `SELECT *, _weight` works."""
    tree = syntax_tree(sql)
    node, changed = tree["statements"][0]["node"], False
    shadowed = any(one["key"].lower() == "hot" for one in node["cte_map"]["map"])
    aliases = _hot_aliases(node["from_table"]) if node["type"] == "SELECT_NODE" and not shadowed else ()
    for item in node["select_list"] if aliases else ():
        is_star = item["type"] == "STAR" and item["relation_name"].lower() in ("", *aliases)
        if is_star and not item["columns"] and all(word.lower() != WEIGHT for _, word in _leaves(item)):
            item["exclude_list"], changed = [*item["exclude_list"], WEIGHT], True
    return sql_of(tree) if changed else sql


def _without_semicolon(sql: str) -> str:
    """The statement without its final `;`, to serve as a subquery. The tokenizer skips any in strings."""
    data = sql.encode()
    return data[: next((at for at, _ in duckdb.tokenize(sql) if data[at : at + 1] == b";"), None)].decode()


def _plain_columns(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Cast times and nested values to text, since Python's own types can't hold them all."""
    relation, expressions = relation.select("*"), []
    for name, kind in zip(map(quote_name, relation.columns), relation.types, strict=True):
        if kind.id in ("list", "array", "struct", "map"):
            expressions.append(f"to_json({name})::VARCHAR AS {name}")
        elif kind.id == "float":
            expressions.append(f"{name}::VARCHAR::DOUBLE AS {name}")
        elif kind.id in _NATIVE_TYPES:
            expressions.append(name)
        else:
            expressions.append(f"{name}::VARCHAR AS {name}")
    return relation.select(", ".join(expressions))


def _fetch(relation: duckdb.DuckDBPyRelation) -> Iterator[Row]:
    for batch in relation.to_arrow_reader(max(1, _CELLS_PER_FETCH // len(relation.columns))):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _write_csv(out: TextIO, columns: Row, rows: Iterator[Row]) -> None:
    """Write CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    # The writer quotes a CR only while its lines end in CRLF, so they are shortened afterwards.
    writer = csv.writer(SimpleNamespace(write=lambda line: out.write(line[:-2] + "\n")))
    terminal = out.isatty()

    def cell(value: object) -> object:
        if isinstance(value, str):
            return "'" * value.startswith(_FORMULA_PREFIXES) + (
                printable(value, keep="\n") if terminal else value
            )
        return json.dumps(value) if isinstance(value, bool) else value

    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)
    out.flush()


def _for_json(value: object) -> object:
    """The value for JSON. A number that JSON's readers would round or reject becomes text."""
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
        return int(value)
    if isinstance(value, Decimal):
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _collect(columns: Row, rows: Iterator[Row], bytes_left: int) -> Iterator[dict[str, Any]]:
    for row in rows:
        bytes_left -= sum(
            _BYTES_PER_CELL + 4 * len(value) if isinstance(value, str) else _BYTES_PER_CELL for value in row
        )
        if bytes_left < 0:
            raise UsageError("the result is too large for `limits.memory`; `--csv` writes any amount")
        yield dict(zip(columns, map(_for_json, row), strict=True))


@contextmanager
def open_query(workspace: Workspace, sql: str, thaw: bool) -> Iterator[tuple[duckdb.DuckDBPyRelation, Views]]:
    """The SQL as a relation, and the views that it reads. Errors in fetching it become `RetentionError`."""
    used, wanted, words = _references(sql)
    views = Views(workspace, wanted, words, thaw)
    with connect(
        workspace.policy.limits.memory // 3, workspace.context.local_scratch / "spill"
    ) as connection:
        for name in VIEWS:
            if name in used:
                connection.register(name, views.open(name))
            else:
                connection.execute(f"CREATE VIEW {name} AS SELECT error('name the view after FROM')")
        sql = _without_weight_in_star(sql) if "hot" in used and views.adds_weight else sql
        try:
            yield confine(connection).sql(_without_semicolon(sql)), views
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            # Arrow passes on an error that DuckDB meets in mid-stream as an OSError without a number.
            if isinstance(error, OSError) and error.errno:
                raise
            raise views.failure or _query_error(error, list(views.gaps)) from None


def query_result(workspace: Workspace, views: Views, columns: tuple[str, ...], **fields: Any) -> QueryResult:
    """The result of a query that has ended, with its gaps. `fields` are others of `QueryResult`."""
    gaps = skips_to_list(list(views.gaps))
    return replace(QueryResult(workspace.policy.name, columns, (), False, not gaps, gaps), **fields)


def run_query(
    workspace: Workspace, sql: str, max_rows: int | None, out: TextIO | None, thaw: bool
) -> QueryResult:
    with open_query(workspace, sql, thaw) as (relation, views):
        relation = _plain_columns(relation)
        columns, rows = tuple(relation.columns), _fetch(relation)
        if out:
            _write_csv(out, columns, rows)
        kept = tuple(_collect(columns, islice(rows, max_rows), workspace.policy.limits.memory // 2))
        truncated = next(rows, None) is not None
    return query_result(workspace, views, columns, rows=kept, truncated=truncated)


def _query_error(error: Exception, gaps: list[Skip]) -> RetentionError:
    cause = str(error).splitlines()[0].partition("Error: ")[2] or str(error)
    if isinstance(error, duckdb.PermissionException):
        return UsageError(f"the SQL can reach no file and no network; it has the views {', '.join(VIEWS)}")
    if isinstance(error, duckdb.OutOfMemoryException | duckdb.IOException):
        return RetentionError(f"the query failed: {cause}. Raise `limits.memory`, or make room at --state")
    hints = [f"The views are {', '.join(VIEWS)}, and `DESCRIBE everything` lists the columns."]
    hints += [f"Not read: {gap.path}: {gap.reason}" for gap in gaps if gap.failed][:3]
    return UsageError("\n".join([f"the SQL failed: {cause}", *hints]))

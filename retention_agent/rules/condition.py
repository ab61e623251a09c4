"""A policy's SQL conditions: checked, and evaluated on batches where they can reach nothing else."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from retention_agent.catalog.sql import quote_name, quote_text, sandboxed_connection, syntax_tree
from retention_agent.errors import FileError

if TYPE_CHECKING:
    import pyarrow as pa

Node = dict[str, Any]
Times = Mapping[str, tuple[float, float]]

_CLOCKS = {
    *("now", "today", "age", "ago", "get_current_timestamp", "get_current_time", "transaction_timestamp"),
    *("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
    *("current_localtime", "current_localtimestamp"),
}
_UNSTABLE = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval", "getenv", "sleep_ms"}
_NOT_PER_ROW = {"SUBQUERY": "a subquery", "WINDOW": "a window function", "STAR": "`*` or COLUMNS"}
_LESS_THAN = {"COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO"}
_GREATER_THAN = {"COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO"}


class ConditionTypeError(FileError):
    """The condition makes no sense for these columns, whatever their values."""

    def __init__(self, cause: str, key: str = "") -> None:
        """`key` is the policy's key, or the option, that holds the condition."""
        super().__init__(cause, key)
        self.cause, self.key = cause, key

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}" if self.key else self.cause


def _nodes(tree: object) -> Iterator[Node]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _names(tree: Node) -> set[str]:
    return {node["column_names"][0] for node in _nodes(tree) if node["class"] == "COLUMN_REF"}


def _columns(tree: Node) -> set[str]:
    local = {name for node in _nodes(tree) if node["class"] == "LAMBDA" for name in _names(node["lhs"])}
    return {name for name in _names(tree) - local if name.lower() not in _CLOCKS}


def _propagates_null(node: Node) -> bool:
    plain = node["class"] in ("COLUMN_REF", "CONJUNCTION", "COMPARISON", "BETWEEN", "CAST")
    operator = node["type"] in ("OPERATOR_NOT", "COMPARE_IN", "COMPARE_NOT_IN")
    arithmetic = node.get("function_name") in ("+", "-", "*", "/", "%")
    return (plain or operator or arithmetic) and "DISTINCT" not in node["type"]


def _needs_types(node: Node) -> bool:
    """Whether the node compares by order or with a date, which plain text would get wrong."""
    if node["type"] in _LESS_THAN | _GREATER_THAN or node["class"] == "BETWEEN":
        return True
    literals = (str(inner.get("literal", {}).get("text", "")) for inner in _nodes(node))
    return node["type"].startswith("COMPARE_") and any(
        re.match(r"\d{4}-\d\d-\d\d", text) for text in literals
    )


def _operands(node: Node) -> set[str]:
    """The columns that it takes as they are, with no cast or function around them."""
    direct = [*(node.get(side) for side in ("left", "right", "input")), *node.get("children", ())]
    return {child["column_names"][0] for child in direct if child and child["class"] == "COLUMN_REF"}


def _parse(sql: str) -> Node:
    tree = syntax_tree(sql)
    if tree["error"]:
        raise ValueError(f"not a SQL condition: {tree['error_message']}")
    return tree


def _to_sql(expression: Node) -> str:
    """Print a parsed expression as SQL. Only this text is run, so it can't be more than one expression."""
    query = _parse("SELECT 1")
    query["statements"][0]["node"]["select_list"] = [expression]
    [(sql,)] = (
        sandboxed_connection()
        .execute(f"SELECT json_deserialize_sql({quote_text(json.dumps(query))})")
        .fetchall()
    )
    return str(sql).removeprefix("SELECT ")


@dataclass(frozen=True)
class Condition:
    sql: str
    columns: tuple[str, ...]
    uses_clock: bool
    null_aware: frozenset[str]
    """The lower-case columns whose being NULL can make it true, as in `x IS NULL` or `coalesce(x, 0) = 0`."""
    ordered: frozenset[str]
    """The lower-case columns that it compares by order or with a date, for which plain text won't do."""
    tree: Node

    def evaluate(self, table: pa.Table) -> pa.ChunkedArray:
        """True, false or NULL for each row."""
        import duckdb
        import pyarrow as pa

        connection = sandboxed_connection()
        connection.register("batch", table if table.num_columns else pa.table({"_": pa.nulls(len(table))}))
        try:
            answer = connection.sql(f"SELECT {self.sql} FROM {self._rows(table)}").to_arrow_table().column(0)
        except (duckdb.BinderException, duckdb.CatalogException) as error:
            raise ConditionTypeError(str(error).splitlines()[0].partition(": ")[2]) from None
        except duckdb.Error as error:
            # DuckDB's message would quote the value.
            kind = str(error).partition(":")[0].lower()
            raise FileError(
                f"SQL failed on one of its values ({kind}); TRY_CAST or TRY() would allow for it"
            ) from None
        finally:
            connection.unregister("batch")
        if answer.type not in (pa.bool_(), pa.null()) or len(answer) != len(table):
            raise ConditionTypeError("it must give true or false for each row")
        return answer.cast(pa.bool_())

    @property
    def values(self) -> set[str]:
        """The constants that it tests for equality, by which it names the rows that it means."""
        equalities = (node for node in _nodes(self.tree) if node["type"] in ("COMPARE_EQUAL", "COMPARE_IN"))
        literals = (inner.get("literal", {}) for node in equalities for inner in _nodes(node))
        return {str(literal["text"]) for literal in literals if literal.get("text")}

    def _rows(self, table: pa.Table) -> str:
        """The FROM clause. For non-ASCII SQL it normalises text, so that accents compare equal."""
        from retention_agent.formats.arrow_types import is_string, plain_type

        texts = [quote_name(field.name) for field in table.schema if is_string(plain_type(field.type))]
        if self.sql.isascii() or not texts:
            return "batch"
        composed = ", ".join(f"nfc_normalize({name}) AS {name}" for name in texts)
        return f"(SELECT * REPLACE ({composed}) FROM batch)"

    def time_filter(self) -> Callable[[Times], bool]:
        """A function that tells from a file's earliest times whether any row could match, as of now."""
        return _time_filter(self.tree)


def _time_filter(node: Node) -> Callable[[Times], bool]:
    import duckdb

    if node["class"] == "CONJUNCTION":
        parts = [_time_filter(child) for child in node["children"]]
        combine = all if node["type"] == "CONJUNCTION_AND" else any
        return lambda times: combine(part(times) for part in parts)
    if node["type"] in _LESS_THAN | _GREATER_THAN:
        column, limit = (node["left"], node["right"])[:: 1 if node["type"] in _LESS_THAN else -1]
        if len(column.get("column_names", ())) == 1 and not _columns(limit):
            name = column["column_names"][0].lower()
            try:
                [(cutoff,)] = (
                    sandboxed_connection()
                    .execute(f"SELECT epoch(({_to_sql(limit)})::TIMESTAMPTZ)")
                    .fetchall()
                )
            except duckdb.Error:
                cutoff = None
            if cutoff is not None:
                return lambda times: all(
                    span[0] <= cutoff + 1 for key, span in times.items() if key.lower() == name
                )
    return lambda times: True


@lru_cache(maxsize=256)
def parse_condition(sql: str) -> Condition:
    """Parse a condition. Raises `ValueError` unless it is one expression that judges a row by itself."""
    if any(quote in sql for quote in "\u2018\u2019\u201c\u201d") and "'" not in sql:
        raise ValueError("has curly quotes, as a word processor writes them; SQL needs straight ones")
    bare = sql.strip().rstrip(";")
    _parse(f"SELECT ({bare}\n)")
    statements = _parse(f"SELECT 1 WHERE {bare}\n")["statements"]
    tree = statements[0]["node"].get("where_clause")
    if len(statements) > 1 or tree is None or statements[0]["node"]["modifiers"]:
        raise ValueError("must be one condition, as would follow WHERE")
    nodes = list(_nodes(tree))
    functions = {node["function_name"].lower() for node in nodes if "function_name" in node}
    for node in nodes:
        if node["class"] in _NOT_PER_ROW:
            raise ValueError(f"can't use {_NOT_PER_ROW[node['class']]}: a condition sees one row at a time")
    if unstable := functions & _UNSTABLE:
        raise ValueError(f"can't use {min(unstable)}(), which would choose other rows on every run")
    uses_clock = bool((functions | {name.lower() for name in _names(tree)}) & _CLOCKS)
    for literal in (node["literal"] for node in nodes if "text" in node.get("literal", ())):
        literal["text"] = normalize("NFC", literal["text"])
    aware = frozenset(name.lower() for node in nodes if not _propagates_null(node) for name in _columns(node))
    ordered = frozenset(name.lower() for node in nodes if _needs_types(node) for name in _operands(node))
    return Condition(_to_sql(tree), tuple(sorted(_columns(tree))), uses_clock, aware, ordered, tree)

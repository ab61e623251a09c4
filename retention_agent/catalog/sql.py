"""DuckDB connections, set up so that SQL can reach neither files nor the network."""

from __future__ import annotations

import json
import os
import threading
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_local, _starting = threading.local(), threading.Lock()


def connect(memory: int | None = None, spill: Path | None = None, threads: int = 0) -> DuckDBPyConnection:
    """A connection for the agent's own SQL. Pass it through `confine` before a user's SQL runs on it."""
    import duckdb

    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": str(spill or ""),
    }
    if memory:
        config["memory_limit"] = f"{memory}B"
    if threads:
        config["threads"] = threads
    connection = duckdb.connect(config=config)
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL python_enable_replacements = false")
    connection.execute("SET enable_progress_bar = false")
    return connection


def confine(connection: DuckDBPyConnection) -> DuckDBPyConnection:
    """Cut a connection off from files and the network, for good."""
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    return connection


@cache
def _confined_database(pid: int) -> DuckDBPyConnection:
    """This process's confined database. It has no threads, so a query runs on the thread that asks."""
    return confine(connect(threads=1))


def sandboxed_connection() -> DuckDBPyConnection:
    """This thread's confined connection."""
    if not hasattr(_local, "connection"):
        with _starting:
            _local.connection = _confined_database(os.getpid()).cursor()
    connection: DuckDBPyConnection = _local.connection
    return connection


def syntax_tree(sql: str) -> dict[str, Any]:
    """DuckDB's parse of SELECT statements. For anything else, `error` is true."""
    [(tree,)] = sandboxed_connection().execute(f"SELECT json_serialize_sql({quote_text(sql)})").fetchall()
    parsed: dict[str, Any] = json.loads(tree)
    return parsed


def sql_of(tree: dict[str, Any]) -> str:
    """The statement that a `syntax_tree` describes."""
    [(sql,)] = (
        sandboxed_connection()
        .execute(f"SELECT json_deserialize_sql({quote_text(json.dumps(tree))})")
        .fetchall()
    )
    return str(sql)


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"

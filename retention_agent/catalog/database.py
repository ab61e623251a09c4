"""The catalog file. It is replaced by rename, so readers never wait for a writer."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import duckdb
import pyarrow as pa

from retention_agent.catalog.file_record import FileRecord
from retention_agent.catalog.sql import connect, quote_text
from retention_agent.formats.base import Layout
from retention_agent.ledger.codec import decode, encode
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.plan import policy_digest
from retention_agent.policy.model import Policy
from retention_agent.stores.base import Entry

_VERSION = 2
_NO_LAYOUT = Layout("parquet", ())
_SCHEMA = pa.schema(
    {"key": pa.string(), "token": pa.string(), "size": pa.int64(), "rows": pa.int64()}
    | dict.fromkeys(("error", "settled", "layout", "record"), pa.string())
)
_JOINED = ("rows", "error", "record")
_DICTIONARY = pa.dictionary(pa.int64(), pa.string())


@lru_cache(maxsize=1024)
def _decode_layout(text: str) -> Layout:
    return decode(Layout, text)


@lru_cache(maxsize=1024)
def _encode_layout(layout: Layout) -> str:
    return encode(layout).decode()


def decode_record(record: str, layout: str | None) -> FileRecord:
    found = decode(FileRecord, record)
    if found.survey and layout:
        return replace(found, survey=replace(found.survey, layout=_decode_layout(layout)))
    return found


def _row(entry: Entry, record: FileRecord) -> tuple[object, ...]:
    survey = record.survey
    # Layouts repeat from file to file, so they have a column of their own, which compresses well.
    rest = replace(record, survey=survey and replace(survey, layout=_NO_LAYOUT))
    layout, rows = (_encode_layout(survey.layout), survey.rows) if survey else (None, None)
    text = encode(rest).decode()
    return entry.key, entry.token, entry.size, rows, record.error, record.settled, layout, text


class CatalogFile:
    """The table `files`, with a row for each file that has been opened."""

    def __init__(self, path: Path, policy: Policy, scratch: Path) -> None:
        self.path, self._policy, self._scratch = path, policy, scratch
        csv_settings = json.dumps(policy.source.csv.model_dump())
        self._settings_digest = short_digest(_VERSION, csv_settings, policy.source.time)

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        """The DuckDB instance. It is started once, since that takes longer than most queries here."""
        return connect(self._policy.limits.memory // 2, self._scratch)

    @contextmanager
    def _open(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection with the view `old`: the stored rows, or none if unreadable or of other settings."""
        with closing(self._database.cursor()) as connection:
            connection.register("old", _SCHEMA.empty_table())
            with suppress(duckdb.Error):
                connection.execute(f"ATTACH {quote_text(self.path)} AS published (READ_ONLY)")
                if connection.execute("FROM published.about").fetchall() == [(self._settings_digest,)]:
                    connection.unregister("old")
                    connection.execute("CREATE TEMP VIEW old AS FROM published.files")
            try:
                yield connection
            finally:
                with suppress(duckdb.Error):
                    connection.execute("DETACH DATABASE IF EXISTS published; DETACH DATABASE IF EXISTS draft")

    def join(self, listing: pa.Table) -> tuple[pa.Table, bool]:
        """The listing with what is known of each unchanged file, and whether any row is outdated."""
        with self._open() as connection:
            [(known,)] = connection.execute("SELECT count(*) FROM old").fetchall()
            if not known:
                for name in _JOINED:
                    listing = listing.append_column(name, pa.nulls(len(listing), _SCHEMA.field(name).type))
                return listing.append_column("layout", pa.nulls(len(listing), _DICTIONARY)), False
            # Dictionary-encode the layouts, which would otherwise be most of the listing's size.
            layouts = connection.sql("SELECT DISTINCT layout FROM old WHERE layout NOT NULL").to_arrow_table()
            connection.register("layouts", layouts.append_column("code", pa.arange(0, len(layouts))))
            connection.register("listing", listing)
            # A `settled` row may lack statistics, so under another policy the file is opened again.
            joined = connection.sql(
                f"""SELECT listing.*, {", ".join(f"old.{name}" for name in _JOINED)}, old.code
                FROM listing LEFT JOIN (
                    FROM old LEFT JOIN layouts USING (layout)
                    WHERE settled IS NULL OR settled = {quote_text(policy_digest(self._policy))}
                ) old USING (key, token)"""
            ).to_arrow_table()
        encoded = pa.DictionaryArray.from_arrays(
            joined["code"].combine_chunks(), layouts["layout"].combine_chunks()
        )
        joined = joined.drop_columns("code").append_column("layout", encoded)
        return joined, len(joined) - joined["record"].null_count < known

    def update(self, records: Mapping[Entry, FileRecord | None], listing: pa.Table | None = None) -> None:
        """Replace these files' rows. With a listing, also drop the rows of changed and vanished files.

        The file is written anew, so no statistic of a deleted row lingers in a free block.
        """
        rows = [_row(entry, record) for entry, record in records.items() if record]
        new = pa.table(list(zip(*rows, strict=True)), schema=_SCHEMA) if rows else _SCHEMA.empty_table()
        draft = self._scratch / "catalog.duckdb"
        with self._open() as connection:
            connection.register("new", new)
            connection.register("touched", pa.table({"key": pa.array([e.key for e in records], pa.string())}))
            current = ""
            if listing is not None:
                connection.register("listing", listing.select(["key", "token"]))
                current = "SEMI JOIN listing USING (key, token)"
            try:
                connection.execute(
                    f"""ATTACH {quote_text(draft)} AS draft (BLOCK_SIZE 16384);
                    CREATE TABLE draft.about AS SELECT {quote_text(self._settings_digest)} AS basis;
                    CREATE TABLE draft.files AS
                        SELECT old.* FROM old ANTI JOIN touched USING (key) {current} UNION ALL FROM new;
                    DETACH draft"""
                )
            except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException):
                # Without room for the cache the next run is slower, but a full disk must not stop this one.
                self.delete()
                return
        os.replace(draft, self.path)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)

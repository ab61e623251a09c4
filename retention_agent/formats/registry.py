"""Which format a file has, by its name."""

from importlib import import_module

from retention_agent.formats.base import Format

_TEXT = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}
SUFFIXES = {".parquet": "parquet", ".parq": "parquet", ".pq": "parquet"} | {
    f".{suffix}{compression}": name for suffix, name in _TEXT.items() for compression in ("", ".gz", ".zst")
}
_MODULES = {"parquet": "parquet.format", "csv": "text.delimited", "jsonl": "text.json_lines"}


def format_name(path: str) -> str | None:
    """The format that a path's suffix names, or None for a file that is not tabular."""
    lower = path.lower()
    return next((name for suffix, name in SUFFIXES.items() if lower.endswith(suffix)), None)


def get_format(name: str) -> Format:
    """The implementation of a format, which is imported on first use."""
    implementation: Format = import_module(f"retention_agent.formats.{_MODULES[name]}").FORMAT
    return implementation

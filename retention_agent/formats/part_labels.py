"""Reading and writing a part's label: the engine's record of its file and take, in the Parquet footer."""

from pathlib import Path

from retention_agent.formats.parquet.footer_keys import edit_keys, read_keys

KEY = b"retention_agent.label"


def read_label(part: Path) -> bytes | None:
    """The part's label, or None if it has none. Raises `FileError` for a file that is not Parquet."""
    return dict(read_keys(part)).get(KEY)


def write_label(part: Path, label: bytes) -> None:
    """Set or replace the label of a part's draft."""
    edit_keys(part, lambda keys: (*(pair for pair in keys if pair[0] != KEY), (KEY, label)))

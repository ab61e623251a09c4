"""Putting parts back into a file that its owner has edited, re-saved or compacted."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.base import Layout, MappedPart
from retention_agent.formats.mapped.parquet_merge import merge_parquet
from retention_agent.formats.mapped.text_merge import merge_text
from retention_agent.formats.unify import require_distinct_names


def merge_mapped(
    hot: Path | None, layout: Layout, ids: BitMap, parts: Sequence[MappedPart], out: Path
) -> None:
    """Write the hot file, whose rows have `ids`, to `out` with the parts (newest first) put back.

    Rows come in order of id, and columns match by name. Cells are filled only where they are now empty.
    Without a hot file, each id that only cells parts have gets a row too. The result is read back. Raises
    `FileError` if an id has two rows or a value can't be kept; `out` is then to be discarded.
    """
    require_distinct_names(layout.names)
    if hot is None and not parts:
        raise FileError("it is gone, and the archive has nothing of it to restore")
    try:
        if layout.format == "parquet":
            merge_parquet(hot, ids, parts, out)
        else:
            merge_text(hot, layout, ids, parts, out)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        # Arrow's own words may quote a value.
        raise FileError(f"pyarrow can't merge columns of its types ({type(error).__name__})") from error

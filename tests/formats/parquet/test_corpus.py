"""The public apache/parquet-testing files, and small ones with the types that those lack."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from retention_agent.errors import FileError
from retention_agent.formats.parquet.format import FORMAT
from tests.formats.parquet.checks import DUCK, History, assert_same, survey

CORPUS = Path(__file__).parents[4] / "shared" / "files"
FILES = sorted(CORPUS.glob("parquet-*/**/*.parquet"))
UNREADABLE = {"incorrect_map_schema"}
UNWRITABLE = {"hadoop_lz4_compressed", "hadoop_lz4_compressed_larger", "non_hadoop_lz4_compressed"}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_is_rewritten_faithfully_or_refused(path, tmp_path):
    if path.stem in UNREADABLE:
        with pytest.raises(FileError, match="schema"):
            survey(path)
        return
    found = survey(path)
    batches = list(FORMAT.read(path, found.layout))
    assert sum(map(len, batches)) == found.rows
    if batches:
        assert len(DUCK.from_arrow(pa.Table.from_batches(batches)).to_arrow_table()) == found.rows
    history = History(path, tmp_path)
    if path.stem in UNWRITABLE:
        assert "LZ4" in found.unwritable
        with pytest.raises(FileError, match="LZ4"):
            history.take([0])
        return
    assert found.unwritable is None

    history.take(range(1, found.rows, 3))
    if path.stem == "pandas_rangeindex_categorical":
        kept = pd.read_parquet(path).iloc[list(history.ids)]
        pd.testing.assert_frame_equal(pd.read_parquet(history.path), kept, check_categorical=False)
    else:
        assert_same(path, history.path, history.ids)
    history.take(columns=[c.name for c in found.layout.columns if c.blankable], cells=history.ids[::2])
    history.take(columns=found.layout.names[1:], drop=True)
    history.take(history.ids)
    assert_same(path, history.restore())

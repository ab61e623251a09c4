"""A label rides in a part's footer and changes nothing else."""

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.base import LocalPart, Removal, SplitOutputs
from retention_agent.formats.part_labels import KEY, read_label, write_label
from retention_agent.formats.registry import get_format
from retention_agent.policy.model import CsvOptions

FRAME = pd.DataFrame({"n": range(6), "kind": pd.Categorical(list("zyxzyx"), list("zyx"), ordered=True)})
WRITERS = {
    "parquet": FRAME.to_parquet,
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
}
LABEL = '{"path": "größe"}'.encode()


@pytest.mark.parametrize("name", WRITERS)
def test_a_labelled_part_works_as_before(name, tmp_path):
    file_format, path = get_format(name), tmp_path / f"t.{name}"
    WRITERS[name](path)
    out, ids = SplitOutputs(tmp_path / "hot", tmp_path / "rows", tmp_path / "cells"), BitMap(range(6))
    layout = file_format.survey(path, path.name, CsvOptions()).layout
    layout = file_format.split(path, layout, Removal(ids, ids[:2], ("kind",), ids[2:4]), out)

    def readings(part):
        ours = [batch.to_pylist() for batch in file_format.read_part(part)]
        return ours, pq.read_table(part).to_pylist(), duckdb.read_parquet(str(part)).fetchall()

    def restored():
        parts, back = [LocalPart("cells", out.cells), LocalPart("rows", out.rows)], tmp_path / "back"
        file_format.rebuild(out.hot, layout, ids[2:], parts, back)
        with_hot = back.read_bytes()
        file_format.rebuild(None, layout, BitMap(), parts, back)
        return with_hot, back.read_bytes()

    unlabelled = restored()
    for part in (out.rows, out.cells):
        before = readings(part)
        assert read_label(part) is None
        write_label(part, b'"%s"' % (b"earlier" * 100))
        write_label(part, LABEL)
        assert read_label(part) == pq.read_metadata(part).metadata[KEY] == LABEL
        assert b"earlier" not in part.read_bytes()
        assert readings(part) == before
        file_format.scrub_part(part, BitMap(), scrubbed := tmp_path / "scrubbed")
        assert read_label(scrubbed) is None
    assert restored() == unlabelled


@pytest.mark.parametrize("data", [b"", b"a,b\n1,2\n" * 9, b"PAR1\x19\x19\2\0\0\0PAR1", b"PAR1\0\1\0\0\0PAR1"])
def test_a_file_that_is_not_parquet_is_refused(data, tmp_path):
    (path := tmp_path / "part").write_bytes(data)
    with pytest.raises(FileError, match="footer"):
        read_label(path)
    with pytest.raises(FileError, match="footer"):
        write_label(path, LABEL)
    assert path.read_bytes() == data

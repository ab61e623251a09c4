import re
from pathlib import Path

import duckdb
import pytest

from tests.formats.text.files import TextFile

DOCS = Path(__file__).parents[3] / "docs/text-files.md"
CSV = '\ufeffRéport\r\n\r\na,b,c\r\n0,é,x\n\n,,\n1,"q""\r\n,",5" nail\n2,y,z\r3,,\n4, "p,q" ,r\n5,s,t'
JSON = "".join(f'{{"a":{i},"b":"x","c":"\\"é"}}\r\n' + "\n" * (i % 2) for i in range(6))


@pytest.mark.parametrize(("name", "text"), [("t.csv", CSV), ("t.csv", CSV + "\n\n"), ("t.jsonl", JSON)])
def test_duckdb_alone_rebuilds_a_file_as_the_manual_says(tmp_path, monkeypatch, name, text):
    file = TextFile(tmp_path, text, name)
    file.take([0, 5])
    file.take([2], ["b"], drop=True)
    file.path.rename(tmp_path / "hot.csv")
    sql = re.search(r"```sql\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]
    if name == "t.jsonl":
        pattern = re.search(r"For JSON Lines use ('.*?')", sql)[1]
        sql = re.sub(r"(?<=record = ).*", lambda _: pattern + ";", sql)
    monkeypatch.chdir(tmp_path)
    duckdb.connect().execute(sql)
    assert (tmp_path / "original.csv").read_bytes() == text.encode()

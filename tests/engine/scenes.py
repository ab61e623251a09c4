"""What is interrupted, and what must hold whenever it is."""

import pyarrow.compute as pc

from tests.site import as_bytes, as_table, orders, same_content

STEPS = [
    {"selector": "files", "include": "*.log"},
    {"selector": "where", "sql": "id % 3 = 0"},
]


class Scene:
    """A table and a whole file, through apply, restore or expiry."""

    def __init__(self, site, operation, rows=60, turn=0):
        self.site, self.operation = site.policy(STEPS), operation
        tables = {("a.csv", "sub/b.parquet")[turn // 2 % 2]: orders(rows)}
        self.originals = {name: as_bytes(name, table) for name, table in tables.items()} | {
            "c.log": b"line\n" * 20
        }
        self.kept = {
            name: table.filter(pc.not_equal(table["id"].to_numpy() % 3, 0)) for name, table in tables.items()
        }
        for name, content in self.originals.items():
            site.hot.write(name, content)
        if operation != "apply":
            site("run")
        if operation == "expire":
            site.policy(STEPS, delete_after="0s")
        self.command = "restore" if operation == "restore" else "run"

    def _thinned(self, name, content):
        return name in self.kept and as_table(name, content)["id"].equals(self.kept[name]["id"])

    def check_readers(self):
        """Whatever a reader's glob finds is the whole old file or the whole new one."""
        visible = {
            n: c for n, c in self.site.hot.snapshot().items() if not n.startswith(".") and "/." not in n
        }
        assert self.kept.keys() <= visible.keys() <= self.originals.keys()
        for name, content in visible.items():
            assert same_content(name, content, self.originals[name]) or self._thinned(name, content)

    def check_recovery(self, finish_first):
        site = self.site
        assert site("verify")["problems"] == []
        if self.operation == "expire" or (finish_first and self.operation == "apply"):
            site("run")
            assert {n for n, c in site.hot.snapshot().items() if self._thinned(n, c)} == set(site.hot.names())
        restored = site("restore")
        if self.operation == "expire":
            assert (len(restored["gaps"]), restored["files"]) == (2, [])
        else:
            site.assert_holds(self.originals)
        assert [
            name for name in site.cold.names() if not name.startswith("test/ledger/") or "/." in name
        ] == []
        assert not list(site.root.glob("hot/**/.*"))
        if hasattr(site.hot, "client"):
            assert not site.hot.client.list_multipart_uploads(Bucket=site.hot.bucket).get("Uploads")

"""Seeded random histories against a simple model: no row is lost, doubled or resurrected."""

import os
import random
import shutil

import pytest

from tests.site import Folder, as_bytes, as_table, orders

SEEDS = range(int(os.environ.get("MODEL_SEEDS", "8")))


def rows_of(name, content):
    """Each row's id with its value of `noise`, the column that policies take."""
    if not content:
        return []
    table = as_table(name, content)
    noise = table["noise"].to_pylist() if "noise" in table.column_names else [None] * len(table)
    return list(zip(table["id"].to_pylist(), noise, strict=True))


class World:
    def __init__(self, site, seed):
        self.site, self.random, self.next_id, self.log = site, random.Random(seed), 0, []
        self.files = {}
        """By path, the rows that a restore must give."""
        self.detached, self.removed = False, set()
        """What was archived from a file that is since rewritten or deleted is restored only elsewhere."""
        self.edit_policy()
        self.create()

    def hot(self):
        return {name: rows_of(name, content) for name, content in self.site.hot.snapshot().items()}

    def fresh(self, name):
        table = orders(self.random.randint(20, 60), start=self.next_id)
        self.next_id += len(table)
        return as_bytes(name, table)

    def pick(self, *suffixes):
        names = [name for name in self.site.hot.names() if name.endswith(suffixes or "")]
        return self.random.choice(names) if names else None

    def create(self):
        name = f"f{self.next_id}.{self.random.choice(['csv', 'csv', 'jsonl', 'parquet'])}"
        self.site.hot.write(name, content := self.fresh(name))
        self.files[name] = rows_of(name, content)

    def append(self):
        if name := self.pick(".csv", ".jsonl"):
            content = self.fresh(name)
            with open(self.site.hot.path / name, "ab") as file:
                file.write(content.partition(b"\n")[2] if name.endswith(".csv") else content)
            self.files[name] += rows_of(name, content)

    def rename(self):
        if name := self.pick():
            new = f"moved{len(self.log)}/{name.rpartition('/')[2]}"
            os.renames(self.site.hot.path / name, self.site.hot.path / new)
            self.files[new] = self.files.pop(name)

    def owner_rewrites(self):
        if name := self.pick():
            self.site.hot.write(name, content := self.fresh(name))
            self.files[name], self.detached = rows_of(name, content), True

    def edit_policy(self):
        choices = [
            {"selector": "where", "sql": f"id % {self.random.randint(2, 7)} = 1"},
            {"selector": "where", "sql": "noise IS NULL OR noise < 0.2"},
            {"selector": "columns", "names": ["noise"]},
            {"selector": "random", "fraction": 0.3},
        ]
        self.steps = self.random.sample(choices, self.random.randint(1, 2))
        if self.random.random() < 0.1:
            self.steps.append({"selector": "files", "include": "*.parquet"})
        self.keys = {
            "action": self.random.choice(["archive"] * 4 + ["delete"]),
            "protect": {"rows": "id % 10 = 0"} if self.random.random() < 0.3 else {},
        }
        self.site.policy(self.steps, **self.keys)

    def run(self):
        before = self.hot()
        result = self.site.command("run", "--json").json
        assert [skip for skip in result["skipped"] if skip["failed"]] == []
        after = self.hot()
        assert result["rows"]["after"] == sum(map(len, after.values()))
        for name, rows in before.items():
            left = dict(after.get(name, []))
            if self.keys["protect"]:
                assert all(left.get(id, "gone") == noise for id, noise in rows if id % 10 == 0)
            if self.keys["action"] == "delete":
                self.removed |= {name} - after.keys()
                gone = {id for id, _ in rows} - left.keys()
                blanked = {id for id, noise in rows if noise is not None and left.get(id) is None}
                self.files[name] = [
                    (i, None if i in blanked else n) for i, n in self.files[name] if i not in gone
                ]
        unchanged = self.site.hot.snapshot()
        self.site.command("run")
        assert self.site.hot.snapshot() == unchanged

    def expire(self):
        if self.site.hot.names():
            self.site.policy("false", delete_after="0s")("run")
            self.files, self.detached = self.hot(), False
            self.site.policy(self.steps, **self.keys)
            assert self.site.cold.parts() == []

    def restore(self):
        runs = [past["run"] for past in self.site("report")["history"]]
        some = ["--run", self.random.choice(runs)] if runs and self.random.random() < 0.5 else []
        answer = self.site.command("restore", "--hold", "0s", *some, "--json")
        assert answer.code == 0 or (answer.code == 4 and (self.detached or self.removed)), answer.out
        if not some:
            in_place = {name: rows for name, rows in self.files.items() if name not in self.removed}
            assert self.hot() == {name: rows for name, rows in in_place.items() if rows or name in self.hot()}

    def lose_state(self):
        self.site.lose_state()

    def check(self):
        shutil.rmtree(self.site.root / "out", ignore_errors=True)
        self.site("restore", "--to", self.site.root / "out")
        rebuilt = Folder(self.site.root / "out").snapshot()
        for name, rows in self.files.items():
            assert rows_of(name, rebuilt.get(name)) == rows, name
        for name, rows in self.hot().items():
            ids = {id for id, _ in rows}
            assert [id for id, _ in rows] == [id for id, _ in self.files[name] if id in ids], name


WEIGHTS = {
    "run": 8,
    "edit_policy": 5,
    "append": 4,
    "restore": 3,
    "create": 2,
    "rename": 2,
    "lose_state": 2,
    "owner_rewrites": 1,
    "expire": 1,
}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_histories_agree_with_the_model(site, seed):
    world = World(site, seed)
    for action in [*world.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=30), "restore"]:
        world.log.append(action)
        print(action, world.steps, world.keys)
        getattr(world, action)()
        if action in ("run", "restore", "expire"):
            world.check()

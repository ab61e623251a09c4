"""Seeded random histories against a simple model.

After each step every row is hot, restorable, deleted by order, or named as lost by damage. None is
doubled or resurrected, and no survivor of a selector is thinned again.
"""

import os
import random
import shutil
from datetime import date

import pyarrow as pa
import pytest

from tests.site import Folder, Site, as_bytes, as_table, orders

SEEDS = range(int(os.environ.get("MODEL_FIRST", "0")), int(os.environ.get("MODEL_SEEDS", "8")))
SCHEMA = orders().schema


def rows_of(name, content):
    """Each row's id with its value of `noise`, the column that policies take."""
    if not content:
        return []
    table = as_table(name, content)
    noise = table["noise"].to_pylist() if "noise" in table.column_names else [None] * len(table)
    ids = table["id"].to_pylist() if "id" in table.column_names else [None] * len(table)
    return list(zip(ids, noise, strict=True))


def records_of(name, content):
    records = as_table(name, content).to_pylist() if content else []
    return [record | {"day": date.fromisoformat(str(record["day"]))} for record in records]


class World:
    def __init__(self, site, seed):
        self.site, self.random, self.next_id, self.steps_taken = site, random.Random(seed), 0, 0
        self.files = {}
        """By path, the rows that a restore must give."""
        self.stranded = {}
        """The archived rows of files that are gone, which only `restore --to` gives."""
        self.upstream = {}
        """By path, the bytes that a sync would put there."""
        self.unordered = set()
        """The paths whose rows have no one right order."""
        self.fileless = set()
        """The paths whose whole file was lost, so that their other rows come under earlier names."""
        self.edited = set()
        """The ids of edited rows, whose archived cells may come back only beside the file."""
        self.survivors = set()
        """The ids that a selector has judged and kept."""
        self.erased, self.dirty, self.tiers, self.corrupt = set(), False, [site.cold.place], False
        self.warm = Folder(site.root / "warm")
        self.edit_policy()
        self.create()

    def hot(self):
        return {name: rows_of(name, content) for name, content in self.site.hot.snapshot().items()}

    def query(self, sql):
        """Without any row the views have no columns."""
        return self.site.command("query", sql, "--json").json["rows"] if any(self.files.values()) else []

    def fresh(self, name):
        table = orders(self.random.randint(20, 60), start=self.next_id)
        self.next_id += len(table)
        return as_bytes(name, table)

    def pick(self, *suffixes, least=0):
        names = [
            name for name, rows in self.hot().items() if name.endswith(suffixes or "") and len(rows) >= least
        ]
        return self.random.choice(names) if names else None

    def strand(self, name):
        hot = dict(self.hot().get(name, []))
        self.stranded |= {id: noise for id, noise in self.files.pop(name) if id not in hot}
        self.upstream.pop(name, None)

    def forget(self, ids):
        self.files = {name: [row for row in rows if row[0] not in ids] for name, rows in self.files.items()}
        self.stranded = {id: noise for id, noise in self.stranded.items() if id not in ids}

    # What owners do

    def create(self):
        name = f"f{self.next_id}.{self.random.choice(['csv', 'csv', 'jsonl', 'parquet'])}"
        self.site.hot.write(name, content := self.fresh(name))
        self.files[name], self.upstream[name] = rows_of(name, content), content

    def append(self):
        if name := self.pick(".csv", ".jsonl"):
            content = self.fresh(name)
            more = content.partition(b"\n")[2] if name.endswith(".csv") else content
            with open(self.site.hot.path / name, "ab") as file:
                file.write(more)
            self.files[name] += rows_of(name, content)
            if name in self.upstream:
                self.upstream[name] += more

    def rename(self):
        if name := self.pick(least=self.dirty):
            new = f"moved{self.steps_taken}/{name.rpartition('/')[2]}"
            os.renames(self.site.hot.path / name, self.site.hot.path / new)
            self.files[new], _ = self.files.pop(name), self.upstream.pop(name, None)
            self.unordered |= {new} if name in self.unordered else set()

    def replace(self):
        if name := self.pick():
            self.strand(name)
            self.site.hot.remove(name)
            self.site.hot.write(name, content := self.fresh(name))
            self.files[name] = rows_of(name, content)

    def edit(self):
        """Change one value, delete one row, or only save the file again."""
        if name := self.pick(least=8):
            records = records_of(name, self.site.hot.read(name))
            record, how = self.random.choice(records), self.random.choice(["change", "delete", "save"])
            if how == "change":
                record["city"] = f"Town {self.steps_taken}"
                self.edited.add(record["id"])
            elif how == "delete":
                records.remove(record)
                self.forget({record["id"]})
            content = as_bytes(name, pa.Table.from_pylist(records, SCHEMA))
            self.site.hot.write(name, content.replace(b'"', b"") if name.endswith(".csv") else content)
            self.upstream.pop(name, None)
            self.dirty = True

    def compact(self):
        names = [name for name, rows in self.hot().items() if len(rows) >= 4]
        names = self.random.sample(names, min(len(names), 3))
        if names:
            new = f"all{self.steps_taken}.{self.random.choice(['csv', 'parquet', 'jsonl'])}"
            records = [record for name in names for record in records_of(name, self.site.hot.read(name))]
            if self.random.random() < 0.3:
                self.random.shuffle(records)
            self.site.hot.write(new, pa.Table.from_pylist(records, SCHEMA))
            self.files[new], self.dirty = [row for name in names for row in self.files.pop(name)], True
            self.unordered.add(new)
            for name in names:
                self.site.hot.remove(name)
                self.upstream.pop(name, None)

    def sync(self):
        if self.upstream:
            name = self.random.choice(sorted(self.upstream))
            (self.site.hot.path / name).unlink(missing_ok=True)
            self.site.hot.write(name, self.upstream[name])
            self.files[name], self.dirty = rows_of(name, self.upstream[name]), True
            back = dict(self.files[name]).keys()
            self.erased, self.survivors = self.erased - back, self.survivors - back

    # What operators do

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
        if self.random.random() < 0.1:
            self.tiers = [
                self.warm.place,
                self.site.cold.place | {"after": self.random.choice(["0s", "30d"])},
            ]
        self.keys = {
            "action": self.random.choice(["archive"] * 4 + ["delete"]),
            "protect": {"rows": "id % 10 = 0"} if self.random.random() < 0.3 else {},
            "tiers": self.tiers,
        }
        self.site.policy(self.steps, **self.keys)

    def run(self):
        before, deleting = self.hot(), self.keys["action"] == "delete"
        result = self.site.command("run", "--json").json
        failed = [skip for skip in result["skipped"] if skip["failed"]]
        assert [skip for skip in failed if not (deleting and "`erase` removes" in skip["reason"])] == []
        after, self.dirty = self.hot(), False
        assert result["rows"]["after"] == sum(map(len, after.values()))
        for name, rows in before.items():
            left = dict(after.get(name, []))
            if self.keys["protect"]:
                assert all(left.get(id, "gone") == noise for id, noise in rows if id % 10 == 0)
            if deleting:
                blanked = {id for id, noise in rows if noise is not None and left.get(id) is None}
                self.forget({id for id, _ in rows} - left.keys())
                self.files[name] = [(id, None if id in blanked else noise) for id, noise in self.files[name]]
                if name not in after:
                    self.strand(name)
        taken = self.query(
            f"SELECT id FROM forgotten WHERE _run = '{result['run']}' AND _step LIKE '%random'"
        )
        assert not {row["id"] for row in taken} & (self.survivors - self.edited)
        if any(step["selector"] == "random" for step in self.steps):
            self.survivors |= {id for rows in after.values() for id, _ in rows if id % 10}
        unchanged = self.site.hot.snapshot()
        self.site.command("run")
        assert self.site.hot.snapshot() == unchanged

    def second_policy(self):
        """One of the same name, one on the tiers, and one on the files that the first has thinned."""
        if not self.site("report")["history"]:
            return
        other = Site(self.site.root / "other", cold=self.site.cold)
        other.hot.write("b.csv", orders())

        def stored():
            return [folder.snapshot() for folder in (self.site.hot, self.site.cold, self.warm)]

        before = stored()
        other.policy("id < 50", delete_after="0s", tiers=self.tiers)("run", code=2)
        everything = [{"selector": "files", "older_than": "0s"}]
        keys = {"name": "other", "action": "delete", "tiers": [], "ledger": f"ledger{self.steps_taken}"}
        other.lose_state()
        other.policy(everything, source=self.site.cold.place, **keys).command("run")
        marked = [
            n for n in self.site.hot.names() if "user.retention_agent" in os.listxattr(self.site.hot.path / n)
        ]
        if marked:
            other.policy(
                everything, source=self.site.hot.place | {"include": marked}, **keys | {"name": "third"}
            )("run", code=4)
        assert stored() == before

    def expire(self):
        if self.site.hot.names():
            self.site.policy("false", delete_after="0s", tiers=self.tiers)("run")
            self.files, self.stranded, self.corrupt, self.dirty = self.hot(), {}, False, False
            self.site.policy(self.steps, **self.keys)
            assert self.site.cold.parts() + self.warm.parts() == []

    def restore(self):
        runs = [past["run"] for past in self.site("report")["history"]]
        some = self.random.choice(
            [[], [], ["--run", self.random.choice(runs)] if runs else [], ["--where", "id % 3 = 0"]]
        )
        answer = self.site.command("restore", "--hold", "0s", *some, "--json")
        assert answer.code in (0, 4), answer.out
        assert all("`restore --to DIR` writes" in skip["reason"] for skip in answer.json["skipped"])
        self.survivors, self.dirty, hot = set(), False, self.hot()
        if not some:
            self.compare(hot)
        elif "--where" in some:
            there = (rows for name, rows in self.files.items() if name in hot or name not in self.fileless)
            wanted = {id for rows in there for id, _ in rows if id % 3 == 0}
            assert wanted <= {id for rows in hot.values() for id, _ in rows}

    def erase(self):
        known = [id for rows in self.files.values() for id, _ in rows] + list(self.stranded)
        if ids := [id for id in self.random.sample(known, min(len(known), 5)) if id % 10]:
            answer = self.site.command("erase", "--where", f"id IN ({', '.join(map(str, ids))})", "--json")
            assert answer.code == 0 or self.corrupt, answer.out
            assert answer.json["remaining"] == {"hot": 0, "archive": 0, "reserve": 0} or self.corrupt
            self.erased, self.dirty = self.erased | set(ids), False
            self.forget(set(ids))

    def dismiss(self):
        self.site.command("dismiss", "--file", "*")
        for name in self.fileless & self.files.keys() - self.hot().keys():
            self.strand(name)
        problems = self.site.command("verify", "--json").json["problems"]
        assert all(problem["part"] == "ledger/snapshot" for problem in problems)

    def damage(self):
        """Only a part's own rows or cells may be lost with it."""
        stored = [
            (tier, name)
            for tier in (self.site.cold, self.warm)
            for name in tier.names()
            if "lock" not in name
        ]
        if not stored or self.corrupt:
            return
        kinds = self.random.sample(["/ledger/", "/parts/", "/parts/", "/digests/", "/guard/"], 5)
        tier, name = self.random.choice(
            next(filter(None, ([one for one in stored if kind in one[1]] for kind in kinds)))
        )
        if "/digests/" in name and self.dirty:
            return
        content, flipped = tier.read(name), self.random.random() < 0.5
        print("damaging", name, flipped)
        at = self.random.randrange(len(content)) if content else 0
        tier.write(
            name, content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        ) if flipped and content else tier.remove(name)
        if name.endswith("snapshot"):
            return
        problems = self.site("status")["problems"]
        if problems or not self.dirty:
            assert [problem["part"] for problem in problems] == [name.removeprefix("test/")]
        gaps = self.export()[1]["gaps"] + self.export()[1]["skipped"]
        if "/parts/" in name:
            self.lose(name, content, gaps)
        self.site("repair")
        self.corrupt = "/parts/" in name and name in tier.names()
        assert self.site("status")["problems"] == []

    def lose(self, name, content, gaps):
        (path := self.site.root / "part").write_bytes(content)
        if ".file." in name:
            rows = rows_of(name, content)
        elif "record" in (table := as_table(name, content)).column_names:
            lines = [line.lstrip(b'{"id: ').partition(b",")[0] for line in table["record"].to_pylist()]
            rows = [(int(line), None) for line in lines]
        else:
            rows = rows_of(name, content)
        path.unlink()
        found = {(id, noise) for some in self.export()[0].values() for id, noise in some}
        ids, values = {id for id, _ in found}, {noise for _, noise in found}
        expected = [*(row for some in self.files.values() for row in some), *self.stranded.items()]
        gone = {id for id, _ in expected if id not in ids}
        blank = {id for id, noise in expected if noise is not None and noise not in values} - gone
        assert gone <= {id for id, _ in rows} and (".cells." in name or not blank)
        assert not (gone or blank) or any(name.removeprefix("test/") in gap["reason"] for gap in gaps)
        self.fileless |= {
            path for path, some in self.files.items() if ".file." in name and gone & dict(some).keys()
        }
        self.forget(gone)
        # Of two takes of one column, the later holds only blanks.
        self.files = {
            path: [(i, None if i in blank else n) for i, n in some] for path, some in self.files.items()
        }
        self.stranded = {id: None if id in blank else noise for id, noise in self.stranded.items()}

    def lose_state(self):
        self.site.lose_state()

    # What must hold

    def export(self):
        shutil.rmtree(self.site.root / "out", ignore_errors=True)
        result = self.site.command("restore", "--to", self.site.root / "out", "--json").json
        return {
            name: rows_of(name, content)
            for name, content in Folder(self.site.root / "out").snapshot().items()
        }, result

    def compare(self, found):
        def settled(name, rows):
            rows = [(id, None if id in self.edited else noise) for id, noise in rows]
            return sorted(rows) if name in self.unordered else rows

        for name, rows in self.files.items():
            if name in found or name not in self.fileless:
                assert settled(name, found.get(name, [])) == settled(name, rows), name

    def check(self):
        found, result = self.export()
        assert result["skipped"] == []
        self.compare(found)
        ids, values = ({row[i] for rows in found.values() for row in rows} for i in (0, 1))
        expected = dict(row for rows in self.files.values() for row in rows)
        assert {*expected, *self.stranded} <= ids and not self.erased & ids
        assert {*expected.values(), *self.stranded.values()} - {None} <= values
        if expected:
            assert sorted(row["id"] for row in self.query("SELECT id FROM everything")) == sorted(expected)


WEIGHTS = {
    "run": 12,
    "edit_policy": 5,
    "append": 3,
    "restore": 3,
    "create": 4,
    "edit": 4,
    "compact": 2,
    "sync": 2,
    "erase": 2,
    "damage": 2,
    "rename": 2,
    "lose_state": 2,
    "second_policy": 1,
    "replace": 1,
    "dismiss": 1,
    "expire": 1,
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_random_histories_agree_with_the_model(site, seed):
    world = World(site, seed)
    for action in ["run", *world.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=30), "restore"]:
        world.steps_taken += 1
        print(
            action, world.steps, world.keys["action"], {name: len(rows) for name, rows in world.hot().items()}
        )
        getattr(world, action)()
        world.check()

"""What the tests of the engine, the ledger and reconciliation share."""

import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import time_machine

from tests.site import Prefix, Site, orders


def released_site(version, folder):
    """Made-up tables after runs of that format, which took rows, a whole file and columns.

    Format 2 also has a reserve, a compaction, an erasure and a restore of some rows.
    Format 3 has a balanced sample, two targets, marks in Parquet footers, and a column of ambiguous dates.
    """
    with tarfile.open(Path(__file__).with_name("released") / f"{version}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return Site(folder)


def flip(store, name, at=None):
    data = bytearray(store.read(name))
    data[len(data) // 2 if at is None else at] ^= 1
    store.write(name, bytes(data))


def on_disk(site):
    files = (path for path in site.root.rglob("*") if path.is_file() and path != site.policy_file)
    return {str(path.relative_to(site.root)): path.read_bytes() for path in files}


def versions(prefix):
    listed = prefix.client.list_object_versions(Bucket=prefix.bucket).get("Versions", ())
    return {
        f"{v['Key']}@{v['VersionId']}": prefix.client.get_object(
            Bucket=prefix.bucket, Key=v["Key"], VersionId=v["VersionId"]
        )["Body"].read()
        for v in listed
    }


STEPS = [{"selector": "files", "include": "*.log*"}, {"selector": "where", "sql": "id % 2 = 0"}]


NAMES = ["a.csv", "b.parquet", "c.log." + "記録" * 12]


def later(days):
    return time_machine.travel(datetime.now(UTC) + timedelta(days=days))


class Chain:
    """A disk, then a bucket after 30 days, then Glacier after 90."""

    def __init__(self, root, server, names=NAMES, bucket=None, **keys):
        self.site, bucket = Site(root), bucket or server.bucket()
        self.warm, self.ice = Prefix(server, "warm", bucket), Prefix(server, "ice", bucket)
        self.tiers = [
            self.site.cold.place,
            self.warm.place | {"after": "30d"},
            self.ice.place | {"after": "90d", "storage_class": "GLACIER"},
        ]
        self.policy(**keys)
        for name in names:
            self.site.hot.write(name, b"line\n" * 99 if ".log" in name else orders())
        self.originals = self.site.hot.snapshot()
        self.site("run")

    def policy(self, **keys):
        return self.site.policy(STEPS, **{"tiers": self.tiers} | keys)

    def counts(self):
        return [len(tier.parts()) for tier in (self.site.cold, self.warm, self.ice)]

    def assert_restores(self):
        """moto thaws an object as soon as it is asked to."""
        if self.site.command("restore").code == 4:
            self.site("restore")
        self.site.assert_holds(self.originals)
        assert self.counts() == [0, 0, 0]

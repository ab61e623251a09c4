"""A source, a tier and a policy in a temporary folder or a bucket, driven through the command line."""

import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from retention_agent.cli.main import cli

REPOSITORY = Path(__file__).parent.parent
SHARED = REPOSITORY.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the outside test files are absent")


def orders(count=200, start=0, seed=0):
    """Made-up rows with a unique `id`, a category, a date, missing values and a learnable `late`."""
    random = np.random.default_rng(seed + start)
    distance, weight = random.uniform(0, 100, count).round(2), random.normal(10, 3, count).round(2)
    return pa.table(
        {
            "id": np.arange(start, start + count),
            "city": random.choice(["Oslo", "Lima", "Pune"], count),
            "day": np.datetime64("2020-01-01") + random.integers(0, 700, count).astype("timedelta64[D]"),
            "distance": distance,
            "weight": pa.array(weight, mask=random.random(count) < 0.05),
            "noise": random.random(count).round(6),
            "late": distance + 4 * weight + random.normal(0, 4, count) > 95,
        }
    )


def as_bytes(name, table):
    """The table in the format that the name says."""
    stem, compression = name, None
    if name.endswith((".gz", ".zst")):
        stem, _, suffix = name.rpartition(".")
        compression = {"gz": "gzip", "zst": "zstd"}[suffix]
    sink = io.BytesIO()
    if stem.endswith(".parquet"):
        pq.write_table(table, sink)
    elif stem.endswith(".jsonl"):
        sink.writelines(json.dumps(row, default=str).encode() + b"\n" for row in table.to_pylist())
    else:
        options = pyarrow.csv.WriteOptions(delimiter="\t" if stem.endswith(".tsv") else ",")
        pyarrow.csv.write_csv(table, sink, options)
    return pa.compress(sink.getvalue(), compression, asbytes=True) if compression else sink.getvalue()


def decompressed(name, data):
    codec = {".gz": "gzip", ".zst": "zstd"}.get(Path(name).suffix)
    return pa.CompressedInputStream(pa.BufferReader(data), codec).read() if codec else data


def as_table(name, data):
    data = decompressed(name, data)
    if ".parquet" in name:
        return pq.ParquetFile(pa.BufferReader(data)).read()
    if ".jsonl" in name:
        return pa.Table.from_pylist([json.loads(line) for line in data.splitlines()])
    options = pyarrow.csv.ParseOptions(delimiter="\t" if ".tsv" in name else ",")
    return pyarrow.csv.read_csv(pa.BufferReader(data), parse_options=options)


def same_content(name, one, other):
    """As restore promises: text byte for byte, Parquet by schema, values and order."""
    if ".parquet" in name:
        return as_table(name, one).equals(as_table(name, other), check_metadata=True)
    return decompressed(name, one) == decompressed(name, other)


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.place = {"path": str(path)}

    def write(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content if isinstance(content, bytes) else as_bytes(name, content))

    def read(self, name):
        return (self.path / name).read_bytes()

    def remove(self, name):
        (self.path / name).unlink()

    def names(self):
        return sorted(str(path.relative_to(self.path)) for path in self.path.rglob("*") if path.is_file())

    def table(self, name):
        return as_table(name, self.read(name))

    def snapshot(self):
        return {name: self.read(name) for name in self.names()}

    def size(self):
        return sum(map(len, self.snapshot().values()))

    def parts(self):
        return [name for name in self.names() if "/parts/" in name]


class Prefix(Folder):
    def __init__(self, server, prefix, bucket=None):
        self.client, self.bucket, self.prefix = server.client, bucket or server.bucket(), f"{prefix}/"
        self.place = {"path": f"s3://{self.bucket}/{prefix}", "endpoint_url": server.endpoint}

    def write(self, name, content):
        body = content if isinstance(content, bytes) else as_bytes(name, content)
        self.client.put_object(Bucket=self.bucket, Key=self.prefix + name, Body=body)

    def read(self, name):
        return self.client.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read()

    def remove(self, name):
        self.client.delete_object(Bucket=self.bucket, Key=self.prefix + name)

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self.prefix)
        keys = (item["Key"].removeprefix(self.prefix) for page in pages for item in page.get("Contents", ()))
        return sorted(key for key in keys if key and not key.endswith("/"))


@dataclass
class Answer:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Site:
    def __init__(self, root, hot=None, cold=None):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        self.hot, self.cold = hot or Folder(root / "hot"), cold or Folder(root / "cold")
        self.state, self.policy_file = root / "state", root / "policy.yaml"

    def policy(self, forget, source=None, **keys):
        """With no minimum age and no limit on the share taken, unless the test sets them."""
        policy = {
            "version": 1,
            "name": "test",
            "source": self.hot.place | {"min_age": "0s"} | (source or {}),
            "forget": [{"selector": "where", "sql": forget}]
            if forget != "auto" and isinstance(forget, str)
            else forget,
            "tiers": [self.cold.place],
            "limits": {"max_fraction": 1},
        }
        self.policy_file.write_text(json.dumps(policy | keys, indent=1))
        return self

    def arguments(self, command, *more):
        return [command, str(self.policy_file), *map(str, more), "--state", str(self.state)]

    def command(self, command, *more):
        """In this process, which spares the start-up time."""
        result = CliRunner().invoke(cli, self.arguments(command, *more), catch_exceptions=False)
        return Answer(result.exit_code, result.stdout, result.stderr)

    def __call__(self, command, *more, code=0):
        """The command's JSON, after checking its exit code."""
        answer = self.command(command, *more, "--json")
        assert answer.code == code, answer.out + answer.err
        return answer.json

    def lose_state(self):
        shutil.rmtree(self.state, ignore_errors=True)

    def assert_holds(self, originals):
        """The source has exactly these files, as restore promises them."""
        now = self.hot.snapshot()
        assert now.keys() == originals.keys()
        assert [name for name in now if not same_content(name, now[name], originals[name])] == []


def spawn(*arguments, **options):
    """The command in a process of its own."""
    command = [sys.executable, "-m", "retention_agent", *map(str, arguments)]
    environment = os.environ | options.pop("env", {})
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False, **options)
    return Answer(done.returncode, done.stdout, done.stderr)

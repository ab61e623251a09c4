"""`run` and `restore` beside DuckDB writing the kept and the forgotten rows."""

import os
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.pages import page, table
from benchmarks.speed import made
from benchmarks.speed.bench import COLUMNS, Bench, against, execute

_PEER = """
import sys, duckdb
source, condition, kept, forgotten = sys.argv[1:]
duckdb.execute(f"COPY (FROM '{source}' WHERE ({condition}) IS NOT TRUE) TO '{kept}'")
duckdb.execute(f"COPY (FROM '{source}' WHERE {condition}) TO '{forgotten}' (COMPRESSION zstd)")
"""
SCATTERED = "distance < 600"


def _round(bench: Bench, files: str, condition: str) -> tuple[float, float, float]:
    """The seconds of DuckDB, of `run` and of `restore`."""
    shutil.copytree(bench.folder / "original", bench.fresh("original"), dirs_exist_ok=True)
    outputs = bench.folder / f"kept.{files.partition('.')[2]}", bench.folder / "forgotten.parquet"
    os.sync()
    peer = execute(sys.executable, "-c", _PEER, bench.folder / "hot" / files, condition, *outputs)
    forgotten = pq.read_metadata(outputs[1]).num_rows
    bench.fresh("original", "hot")
    bench.policy(condition)
    run = bench.agent("run")
    if run.result["rows"]["before"] - run.result["rows"]["after"] != forgotten:
        raise SystemExit(f"{files}: the agent and DuckDB took different rows")
    return peer.seconds, run.seconds, bench.agent("restore").seconds


def compare(
    bench: Bench, name: str, files: str, condition: str, goal: float | None = None, rounds: int = 1
) -> list[list[str]]:
    (bench.folder / "hot").rename(bench.folder / "original")
    peer, run, restore = np.min([_round(bench, files, condition) for _ in range(rounds)], axis=0)
    return [
        against(f"`run`, {name}", run, "DuckDB", peer, goal),
        against(f"`restore`, {name}", restore, "that run", run, goal and 1),
    ]


def measure(bench: Bench) -> str:
    rows, lines = bench.sized(10_000_000), []
    for file in ("a.csv", "a.jsonl"):
        made.write(bench.fresh() / file, 100_000)
        compare(bench, "which compiles the kernels", file, SCATTERED)
    made.write(bench.fresh() / "a.parquet", rows)
    oldest = f"year < {2013 + max(1, rows // 10**6)}"
    lines += compare(bench, "Parquet, the oldest flights", "a.parquet", oldest, 1, rounds=3)
    for form, file in (("Parquet", "a.parquet"), ("CSV", "a.csv"), ("JSON Lines", "a.jsonl")):
        goal, rounds = (1, 3) if form == "Parquet" else (1 / 1.5, 1)
        for maker, condition in ((made.flights, SCATTERED), (made.readings, "x0 > 0.4")):
            made.write(bench.fresh() / file, rows, maker)
            lines += compare(bench, f"{form}, {maker.__name__}", file, condition, goal, rounds)
    return page(
        f"One file of {rows:,} rows, with a `where` rule that takes about a third, scattered unless the line "
        "says otherwise. Flights take 13 bytes a row in Parquet. Readings are made up, mostly random "
        "doubles, and take 60. Parquet's figures are the best of three.",
        "`run` starts with no catalog, reads back and checks all that it writes, and syncs it. DuckDB writes "
        "the kept rows in the same format and the others as zstd Parquet, with two `COPY` statements and no "
        "check or sync.",
        table(COLUMNS, lines),
    )


def measure_shapes(bench: Bench) -> str:
    random, lines = np.random.default_rng(0), []
    for file, rows in (
        ("a.csv", 1000),
        ("a.csv.gz", bench.sized(10**6)),
        ("a.jsonl.zst", bench.sized(10**6)),
    ):
        made.write(bench.fresh() / file, rows)
        lines += compare(bench, f"{rows:,} flights as `{file[1:]}`", file, SCATTERED)

    rows = bench.sized(50_000)
    wide = {f"c{i}": random.integers(0, 1000, rows) for i in range(1000)}
    pq.write_table(pa.table(wide), bench.fresh() / "a.parquet")
    lines += compare(bench, f"Parquet, 1,000 columns of {rows:,} rows", "a.parquet", "c0 < 333")

    texts = [random.bytes(5000).hex() for _ in range(rows)]
    pq.write_table(pa.table({"n": np.arange(rows), "text": texts}), bench.fresh() / "a.parquet")
    lines += compare(bench, f"Parquet, {rows:,} strings of 10 kB", "a.parquet", "n % 3 = 0")

    hot, count, flights = bench.fresh(), bench.sized(20_000), made.flights(0, 300_000)
    for i in range(count):
        (hot / str(i // 500)).mkdir(exist_ok=True)
        pq.write_table(flights.slice(i * 200 % 299_000, 200), hot / f"{i // 500}/{i}.parquet")
    lines += compare(bench, f"{count:,} Parquet files of 200 rows", "*/*.parquet", SCATTERED)
    return page(
        "The same comparison on other shapes. With many files DuckDB writes two files in all, where the "
        "agent rewrites, checks and syncs each one and its part.",
        table(COLUMNS, lines),
    )

"""`run` and `restore` beside DuckDB writing the kept and the forgotten rows."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.pages import page, table
from benchmarks.speed.bench import COLUMNS, Bench, against, execute, flights_batch, write_flights

_PEER = """
import sys, duckdb
source, condition, kept, forgotten = sys.argv[1:]
duckdb.execute(f"COPY (FROM '{source}' WHERE ({condition}) IS NOT TRUE) TO '{kept}'")
duckdb.execute(f"COPY (FROM '{source}' WHERE {condition}) TO '{forgotten}' (COMPRESSION zstd)")
"""
SCATTERED = "distance < 600"


def compare(bench: Bench, name: str, files: str, condition: str, goal: float | None) -> list[list[str]]:
    bench.fresh("hot")
    bench.policy(condition)
    outputs = bench.folder / f"kept{Path(files).suffix}", bench.folder / "forgotten.parquet"
    peer = execute(sys.executable, "-c", _PEER, bench.folder / "hot" / files, condition, *outputs)
    forgotten = pq.read_metadata(outputs[1]).num_rows
    bench.fresh("hot", "policy.yaml")
    run = bench.agent("run")
    if run.result["rows"]["before"] - run.result["rows"]["after"] != forgotten:
        raise SystemExit(f"{name}: the agent and DuckDB took different rows")
    restore = bench.agent("restore")
    return [
        against(f"`run`, {name}", run.seconds, "DuckDB", peer.seconds, goal),
        against(f"`restore`, {name}", restore.seconds, "that run", run.seconds, goal and 1),
    ]


def measure(bench: Bench) -> str:
    rows, lines = bench.sized(10_000_000), []
    write_flights(bench.fresh() / "a.parquet", rows)
    lines += compare(bench, "Parquet, scattered rows", "a.parquet", SCATTERED, 1)
    write_flights(bench.fresh() / "a.parquet", rows)
    lines += compare(
        bench, "Parquet, the oldest third", "a.parquet", f"year < {2013 + max(1, rows // 10**6)}", 1
    )
    for name, file in (("CSV", "a.csv"), ("JSON Lines", "a.jsonl")):
        write_flights(bench.fresh() / file, rows)
        lines += compare(bench, name, file, SCATTERED, 1 / 1.5)
    return page(
        f"One file of {rows:,} flights, with a `where` rule that takes about a third. `run` starts with no "
        "catalog, reads back and checks all that it writes, and syncs it. DuckDB writes the kept rows in "
        "the same format and the others as zstd Parquet, with two `COPY` statements and no check or sync.",
        table(COLUMNS, lines),
    )


def measure_shapes(bench: Bench) -> str:
    random, lines = np.random.default_rng(0), []
    write_flights(bench.fresh() / "a.csv", 1000)
    lines += compare(bench, "CSV of 1,000 rows", "a.csv", SCATTERED, None)

    rows = bench.sized(50_000)
    wide = {f"c{i}": random.integers(0, 1000, rows) for i in range(1000)}
    pq.write_table(pa.table(wide), bench.fresh() / "a.parquet")
    lines += compare(bench, f"Parquet, 1,000 columns of {rows:,} rows", "a.parquet", "c0 < 333", None)

    texts = [random.bytes(5000).hex() for _ in range(rows)]
    pq.write_table(pa.table({"n": np.arange(rows), "text": texts}), bench.fresh() / "a.parquet")
    lines += compare(bench, f"Parquet, {rows:,} strings of 10 kB", "a.parquet", "n % 3 = 0", None)

    hot, count, flights = bench.fresh(), bench.sized(20_000), flights_batch(0, 300_000)
    for i in range(count):
        (hot / str(i // 500)).mkdir(exist_ok=True)
        pq.write_table(flights.slice(i * 200 % 299_000, 200), hot / f"{i // 500}/{i}.parquet")
    lines += compare(bench, f"{count:,} Parquet files of 200 rows", "*/*.parquet", SCATTERED, None)
    return page(
        "The same comparison on other shapes. With many files DuckDB writes two files in all, where the "
        "agent rewrites, checks and syncs each one and its part.",
        table(COLUMNS, lines),
    )

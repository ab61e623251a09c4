"""What a long history costs, and what it costs to recognise rewritten files and to erase rows."""

import shutil
from statistics import median

import duckdb
import pyarrow.parquet as pq

import retention_agent
from benchmarks.pages import page, table
from benchmarks.speed import made
from benchmarks.speed.bench import Bench, Usage

_RULE = "id % 3 = 0"
_REPEATS = 7


def _arrive(bench: Bench, number: int) -> str:
    pq.write_table(made.readings(number, 300), bench.folder / "hot" / f"{number}.parquet")
    return f"{number}.parquet"


def _seconds(bench: Bench, first: int) -> list[float]:
    """Those of a `run` that thins one new file, and of a `restore --file` of it."""
    seconds = []
    for number in range(first, first + _REPEATS):
        name = _arrive(bench, number)
        run, restore = bench.agent("run"), bench.agent("restore", "--file", name)
        if (run.result["files_changed"], len(restore.result["files"])) != (1, 1):
            raise SystemExit("the timed commands did no work")
        seconds.append((run.seconds, restore.seconds))
    return list(map(median, zip(*seconds, strict=True)))


def measure(bench: Bench) -> str:
    bench.fresh()
    bench.policy(_RULE)
    many, figures = max(bench.sized(1000), 11), []
    for runs in range(1, many + 1):
        _arrive(bench, runs)
        if retention_agent.run(bench.folder / "policy.yaml", state=bench.folder / "state").files_changed != 1:
            raise SystemExit(f"run {runs} did not thin its file")
        figures += [_seconds(bench, many + runs)] if runs in (10, many) else []
    lines = zip(("`run`", "`restore --file`"), *figures, strict=True)
    return page(
        "Each run thins one new Parquet file of 300 rows, so the source and the archive grow too. "
        f"The figures are seconds, each the median of {_REPEATS}.",
        table(
            ["Work", "After 10 runs", f"After {many:,}", "Ratio"],
            [[work, f"{a:.2f}", f"{b:.2f}", f"{b / a:.2f}"] for work, a, b in lines],
        ),
    )


def _line(work: str, usage: Usage) -> list[str]:
    print(work, usage.seconds, usage.peak_bytes, flush=True)
    return [work, f"{usage.seconds:.1f}", f"{usage.peak_bytes / 1e9:.2f}"]


def measure_rewrites(bench: Bench) -> str:
    hot, files, rows = bench.fresh(), bench.sized(100), 1_000_000
    for number in range(files):
        pq.write_table(made.readings(number, rows).select(["id", "x0", "site"]), hot / f"{number:03}.parquet")
    bench.policy([{"selector": "random", "fraction": 0.3}])
    first = bench.agent("run")
    kept, lines = first.result["rows"]["after"], [_line("`run`, which takes 30% at random", first)]
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(f"COPY (FROM '{hot}/*.parquet') TO '{bench.folder}/all.parquet'")
    shutil.move(bench.folder / "all.parquet", bench.fresh("all.parquet", "cold", "state", "policy.yaml"))
    second = bench.agent("run")
    erase, restore = bench.agent("erase", "--where", "id % 10000000 = 7"), bench.agent("restore")
    left = pq.read_metadata(hot / "all.parquet").num_rows
    if second.result["rows"]["after"] != kept or left != files * rows - len(range(7, files * rows, 10**7)):
        raise SystemExit("the compacted file was not recognised")
    lines += [
        _line("`run` after DuckDB has compacted them into one file", second),
        _line("`erase` of one row in ten million", erase),
        _line("`restore` into the compacted file", restore),
    ]
    return page(
        f"{files * rows:,} made-up rows of three columns in {files} Parquet files, under the default memory "
        "limit of 2 GB. The second run takes no row, and the restore gives back all but the erased ones.",
        table(["Work", "Seconds", "Peak GB"], lines),
    )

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


def _night(bench: Bench, number: int, names: int | None) -> str:
    """A file arrives. With `names`, it takes the place of the oldest, which has been restored."""
    name = f"{number % names if names else number}.parquet"
    pq.write_table(made.readings(number, 300), bench.folder / "hot" / name)
    return name


def _history(bench: Bench, runs: int, names: int | None) -> tuple[float, float]:
    """The seconds of a `run` and of a `restore --file` after so many runs that each thinned a file."""
    policy, state = bench.folder / "policy.yaml", bench.folder / "state"
    bench.fresh()
    bench.policy(_RULE)
    for number in range(runs):
        if names and number >= names:
            retention_agent.restore(policy, file=f"{number % names}.parquet", hold="0s", state=state)
        _night(bench, number, names)
        if retention_agent.run(policy, state=state).files_changed != 1:
            raise SystemExit(f"run {number} did not thin its file")
    seconds = []
    for number in range(runs, runs + _REPEATS):
        name = _night(bench, number, None)
        run, restore = bench.agent("run"), bench.agent("restore", "--file", name)
        if (run.result["files_changed"], len(restore.result["files"])) != (1, 1):
            raise SystemExit("the timed commands did no work")
        seconds.append((run.seconds, restore.seconds))
    return median(run for run, _ in seconds), median(restore for _, restore in seconds)


def measure(bench: Bench) -> str:
    lines, many = [], bench.sized(1000)
    for source, names in (("ten files", 10), ("one more file for each run", None)):
        short, long = _history(bench, 10, names), _history(bench, many, names)
        for command, few, all_ in zip(("`run`", "`restore --file`"), short, long, strict=True):
            lines.append([f"{command}, {source}", f"{few:.2f}", f"{all_:.2f}", f"{all_ / few:.2f}"])
    return page(
        f"Each run thins one small Parquet file. The figures are medians of {_REPEATS}, in seconds.",
        table(["Work", "After 10 runs", f"After {many:,}", "Ratio"], lines),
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

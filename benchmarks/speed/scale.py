"""Peak memory, and how time grows with the data."""

import shutil
import sys
from dataclasses import replace

import pyarrow.parquet as pq

from benchmarks.pages import page, table
from benchmarks.speed import made
from benchmarks.speed.bench import Bench, Usage, watching_memory
from benchmarks.speed.rewriting import SCATTERED
from retention_agent.selectors.registry import BUILT_IN

_LIMIT = 2e9
_HEAD = ["Work", "Seconds", "Peak GB", "Within 2 GB"]
_FEWER_VOTERS = {"ensemble": {"subsets": 2}, "multigraph": {"graphs": 2}}


def _line(work: str, usage: Usage) -> list[str]:
    within = "yes" if usage.peak_bytes <= _LIMIT else "**no**"
    line = [work, f"{usage.seconds:.1f}", f"{usage.peak_bytes / 1e9:.2f}", within]
    print(*line, file=sys.stderr, flush=True)
    return line


def _many_files(bench: Bench, count: int, maker: made.Maker) -> str:
    hot, rows = bench.fresh(), bench.sized(1_000_000)
    for i in range(count):
        if i < 10:
            made.write(hot / f"{i}.parquet", rows, maker, first=3 * i)
        else:
            shutil.copyfile(hot / f"{i % 10}.parquet", hot / f"{i}.parquet")
    return f"{count * rows:,} rows in {count} files"


def _select(bench: Bench, name: str, options: dict[str, int]) -> Usage:
    """`coreset` is the last, and so may change the source."""
    fraction = {} if name == "duplicates" else {"fraction": 0.9 if name == "coreset" else 0.25}
    bench.policy(
        [{"selector": name} | fraction | options], target="late", guard={"enforce": False, "models": "gbm"}
    )
    usage = bench.agent("run" if name == "coreset" else "plan")
    result = usage.result
    took = result["rows"]["after"] < result["rows"]["before"] or result["columns_forgotten"]
    if result["status"] == "refused" or result["skipped"] or (fraction and not took):
        raise SystemExit(f"{name}: {result['reason'] or result['skipped']}")
    return usage


def _every_selector(bench: Bench, options: dict[str, dict[str, int]]) -> dict[str, Usage]:
    usages = {}
    for name in BUILT_IN:
        usages[name] = _select(bench, name, options.get(name, {}))
        _line(name, usages[name])
    return usages


def _table(usages: dict[str, Usage]) -> str:
    return table(["Selector", *_HEAD[1:]], [_line(f"`{name}`", usage) for name, usage in usages.items()])


def measure(bench: Bench) -> str:
    lines, seconds = [], []
    for count in (10, 100):
        name = _many_files(bench, count, made.flights)
        bench.policy(SCATTERED)
        run = bench.agent("run")
        lines.append(_line(f"`run` with `where`, {name}", run))
        seconds.append(run.seconds)
    hot, rows = bench.fresh(), bench.sized(5000)
    flights = made.flights(0, 300_000)
    for i in range(1000):
        pq.write_table(flights.slice(i * 293, rows), hot / f"{i}.parquet")
    with watching_memory() as peak:
        run = _select(bench, "coreset", {})
    work = f"`run` with `coreset`, {1000 * rows:,} rows in 1,000 files"
    lines.append(_line(work, replace(run, peak_bytes=max(*peak, run.peak_bytes))))
    path = made.write(bench.fresh() / "a.csv", bench.sized(2_000_000))
    body = path.read_bytes().partition(b"\n")[2]
    with path.open("ab") as file:
        while file.tell() < bench.sized(5 * 10**9):
            file.write(body)
    name = f"one CSV file of {path.stat().st_size / 1e9:.1f} GB"
    bench.policy(SCATTERED)
    lines += [_line(f"`{command}`, {name}", bench.agent(command)) for command in ("run", "restore")]
    return page(
        "Flights, with the default `limits.memory` of 2 GB. Peak is resident memory. Worker processes start "
        "from 400 files on, and there it is the sum over all processes.",
        table(_HEAD, lines),
        f"Ten times the rows took {seconds[1] / seconds[0]:.1f} times as long.",
    )


def measure_many(bench: Bench) -> str:
    _many_files(bench, 10, made.narrow_flights)
    tenth = _select(bench, "enn", {})
    name = _many_files(bench, 100, made.narrow_flights)
    usages = _every_selector(bench, _FEWER_VOTERS)
    return page(
        f"`plan` on {name}, with the guard measuring `gbm` alone; for `coreset`, `run`. The table "
        "is three inputs and "
        "the label of flights, and nine files in ten are copies. `ensemble` has 2 subsets in place of 9 and "
        "`multigraph` 2 graphs in place of 20, since their time grows with those.",
        _table(usages),
        f"`enn` took {usages['enn'].seconds / tenth.seconds:.1f} times as long as on a tenth of the files.",
    )


def measure_huge(bench: Bench) -> str:
    rows = bench.sized(850_000)
    size = made.write(bench.fresh() / "a.parquet", rows, made.flights_with_notes).stat().st_size
    return page(
        f"`plan` on one Parquet file of {size / 1e9:.1f} GB, with the guard measuring; for `coreset`, `run`. "
        f"It has {rows:,} flights with 16 inputs and 6 kB of text each. Every selector has its "
        "default options.",
        _table(_every_selector(bench, {})),
    )

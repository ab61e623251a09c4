"""Peak memory, and how time grows with the data."""

import shutil

from benchmarks.pages import page, table
from benchmarks.speed.bench import Bench, Usage, write_flights
from benchmarks.speed.rewriting import SCATTERED
from retention_agent.selectors.registry import BUILT_IN

_LIMIT = 2e9
_HEAD = ["Work", "Seconds", "Peak GB", "Within 2 GB"]


def _line(work: str, usage: Usage) -> list[str]:
    return [
        work,
        f"{usage.seconds:.1f}",
        f"{usage.peak_bytes / 1e9:.2f}",
        "yes" if usage.peak_bytes <= _LIMIT else "**no**",
    ]


def _many_files(bench: Bench, count: int, rows: int) -> None:
    hot = bench.fresh()
    for i in range(count):
        if i < 10:
            write_flights(hot / f"{i}.parquet", rows, first=3 * i)
        else:
            shutil.copyfile(hot / f"{i % 10}.parquet", hot / f"{i}.parquet")


def _plan_with(bench: Bench, name: str) -> Usage:
    bench.fresh("hot")
    step = {"selector": name} | (
        {} if name == "duplicates" else {"fraction": 0.9 if name == "coreset" else 0.25}
    )
    bench.policy([step], target="late", guard={"enforce": False})
    return bench.agent("plan")


def measure(bench: Bench) -> str:
    lines, rows, seconds = [], bench.sized(1_000_000), []
    for count in (10, 100):
        _many_files(bench, count, rows)
        name = f"{count * rows:,} rows in {count} files"
        if count == 100:
            lines += [
                _line(f"`plan` with `{selector}`, {name}", _plan_with(bench, selector))
                for selector in ("random",)
            ]
        bench.fresh("hot")
        bench.policy(SCATTERED)
        run = bench.agent("run")
        lines.append(_line(f"`run` with `where`, {name}", run))
        seconds.append(run.seconds)
    path = write_flights(bench.fresh() / "a.csv", bench.sized(2_000_000))
    body = path.read_bytes().partition(b"\n")[2]
    with path.open("ab") as file:
        while file.tell() < bench.sized(5 * 10**9):
            file.write(body)
    name = f"one CSV file of {path.stat().st_size / 1e9:.1f} GB"
    bench.policy(SCATTERED)
    lines += [
        _line(f"`run` with `where`, {name}", bench.agent("run")),
        _line(f"`restore`, {name}", bench.agent("restore")),
    ]
    return page(
        "With the default `limits.memory` of 2 GB. Peak is the process's resident memory.",
        table(_HEAD, lines),
        f"Ten times the rows took {seconds[1] / seconds[0]:.1f} times as long.",
    )


def measure_selectors(bench: Bench) -> str:
    rows = bench.sized(1_000_000)
    _many_files(bench, 2, rows)
    return page(
        f"`plan` on {2 * rows:,} flights, with the guard measuring. That is twice the largest sample that a "
        "selector is fitted on, so each fit is as large as it ever gets, and the other rows are "
        "scored in batches.",
        table(_HEAD, [_line(f"`{name}`", _plan_with(bench, name)) for name in BUILT_IN]),
    )

"""Every command on a small and a large source, and a run through each interface."""

import os
import pickle
import shutil
from collections.abc import Callable
from statistics import median

import retention_agent
from benchmarks.pages import page, table
from benchmarks.speed import made
from benchmarks.speed.bench import COMMAND, Bench, execute, timed
from benchmarks.speed.rewriting import SCATTERED
from retention_agent.service.messages import WorkerRequest
from retention_agent.service.worker_client import WorkerClient

_QUERY = "SELECT carrier, avg(dep_delay) FROM everything GROUP BY ALL"


def measure_start(bench: Bench) -> str:
    made.write(bench.fresh() / "a.parquet", 100_000)
    bench.policy("month = 1")
    bench.agent("run")
    steps = [{"selector": "where", "sql": "month = 1"}, {"selector": "coreset", "fraction": "max"}]
    bench.policy(steps, target="late")
    policy, lines = (bench.folder / "policy.yaml", "--state", bench.folder / "state"), []
    for name, arguments in (("--help", ()), ("validate", policy), ("status", policy)):
        seconds = median(execute(COMMAND, name, *arguments).seconds for _ in range(15))
        lines.append([f"`{name}`", f"{seconds:.2f}", f"0.5 s: {'met' if seconds <= 0.5 else '**missed**'}"])
    return page(
        "The median of 15, for a policy with a SQL rule and a selector. `validate` also checks column "
        "names against the data.",
        table(["Command", "Seconds", "Goal"], lines),
    )


def _every_command(bench: Bench, rows: int) -> dict[str, float]:
    hot, policy, state = bench.fresh(), bench.folder / "policy.yaml", bench.folder / "state"
    original = shutil.copyfile(made.write(hot / "a.parquet", rows), bench.folder / "original")
    bench.policy(SCATTERED)
    seconds = {
        f"`{name}`": execute(COMMAND, name, hot, "--target", "late").seconds for name in ("init", "compare")
    }
    for name, *more in (
        *(["index"], ["plan"], ["apply"], ["verify"], ["report", "--html", bench.folder / "report.html"]),
        *(["explain"], ["query", _QUERY], ["restore"]),
    ):
        seconds[f"`{name}`"] = bench.agent(name, *more).seconds
    order = WorkerRequest("run", pickle.dumps(retention_agent.load_policy(policy)), state)
    interfaces: dict[str, Callable[[], str]] = {
        "`run`": lambda: bench.agent("run").result["status"],
        "`retention_agent.run`, already imported": lambda: retention_agent.run(policy, state=state).status,
        "a run of the service": lambda: WorkerClient().ask(order).outcome.status,
    }
    for name, run in 2 * list(interfaces.items()):
        shutil.copyfile(original, bench.fresh("original", "policy.yaml") / "a.parquet")
        os.sync()
        taken, status = timed(run)
        if status != "applied":
            raise SystemExit(f"{name}: {status}")
        seconds[name] = min(taken, seconds.get(name, taken))
    return seconds


def measure(bench: Bench) -> str:
    sizes = 10_000, bench.sized(10_000_000)
    small, large = (_every_command(bench, rows) for rows in sizes)
    return page(
        "Seconds on one Parquet file of flights, under a `where` rule that takes a third. `init` and "
        "`compare` work on a sample, and `query` averages a column of `everything`.",
        table(
            ["Command", *(f"{rows:,} rows" for rows in sizes)],
            [[name, f"{small[name]:.2f}", f"{large[name]:.2f}"] for name in small],
        ),
    )

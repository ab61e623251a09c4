"""Measures the service's memory over many runs, and its CPU time when idle.

python -m benchmarks.soak_service [--runs 200] [--idle 60]
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from tests.service.served import EVERY_SECOND, Served, until

_LIMIT_MB = 120
_GROWTH_MB = 2


def soak(served: Served, runs: int, idle: int) -> bool:
    """Print the measurements, and return whether memory stayed within its limits."""
    site = served.site("soak")
    site.hot.write("first.log", b"line\n")
    rule = [{"selector": "files", "include": "*.log"}]
    site.policy(rule, schedule=EVERY_SECOND)
    process, sizes = psutil.Process(served.start().process.pid), []
    print("runs  memory (MB)  threads  open files")
    for run in range(1, runs + 1):
        served.wait_for("run_finished", count=run)
        served.get("/metrics")
        if run % max(runs // 10, 1) == 0:
            site.hot.write(f"{run}.log", b"line\n")
            assert [served.get(path)[0] for path in ("/", "/status", "/reports/test")] == [200] * 3
            sizes.append(process.memory_info().rss / 1e6)
            print(
                f"{run:4}  {sizes[-1]:11.1f}  {process.num_threads():7}  {process.num_fds():10}", flush=True
            )
    indexes = len(served.events("indexed"))
    site.policy(rule, schedule="0 3 29 2 *", when={"disk_above": "100%"})
    served.wait_for("policy_loaded", count=2)
    served.wait_for("indexed", count=indexes + 1)
    until(lambda: not served.children(), "the service to be idle")
    before = sum(process.cpu_times()[:2])
    time.sleep(idle)
    used, size = sum(process.cpu_times()[:2]) - before, process.memory_info().rss / 1e6
    print(f"idle for {idle} s: {used:.2f} s of CPU, {size:.1f} MB")
    served.stop()
    return size < _LIMIT_MB and sizes[-1] - sizes[0] < _GROWTH_MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--idle", type=int, default=60, help="seconds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        served = Served(Path(folder))
        try:
            raise SystemExit(not soak(served, options.runs, options.idle))
        finally:
            served.close()


if __name__ == "__main__":
    main()

"""What the sections share: a work folder, the installed command, and the clock."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

COMMAND = str(Path(sys.executable).with_name("retention-agent"))


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int
    output: str

    @property
    def result(self) -> Any:
        return json.loads(self.output)


def execute(*command: object, keep_output: bool = True) -> Usage:
    """A whole process, from start to exit."""
    start = time.perf_counter()
    output = subprocess.PIPE if keep_output else subprocess.DEVNULL
    # A child inherits its parent's peak memory, so a small go-between starts it.
    meter = [sys.executable, "-S", "-c", _METER] if keep_output else []
    done = subprocess.run([*meter, *map(str, command)], stdout=output, text=True, check=True)
    if not keep_output:
        return Usage(time.perf_counter() - start, 0, "")
    text, _, figures = done.stdout.rpartition("\0")
    seconds, peak = figures.split()
    return Usage(float(seconds), int(peak) * 1024, text)


_METER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\0{time.perf_counter() - start} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@contextmanager
def watching_memory() -> Iterator[list[int]]:
    """Fills a list with the summed resident memory of all child processes, ten times a second."""
    sums, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.NoSuchProcess):
                sums.append(
                    sum(child.memory_info().rss for child in psutil.Process().children(recursive=True))
                )

    threading.Thread(target=watch).start()
    try:
        yield sums
    finally:
        done.set()


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = work()
    return time.perf_counter() - start, answer


@dataclass(frozen=True)
class Bench:
    folder: Path
    scale: float = 1.0

    def sized(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def fresh(self, *kept: str) -> Path:
        """Empty the work folder of all but these names, and give the source."""
        for path in self.folder.iterdir():
            if path.name not in kept:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        (self.folder / "hot").mkdir(exist_ok=True)
        return self.folder / "hot"

    def policy(self, forget: object, source: dict[str, str] | None = None, **keys: object) -> None:
        steps = (
            [{"selector": "where", "sql": forget}] if isinstance(forget, str) and forget != "auto" else forget
        )
        policy = {
            "version": 1,
            "name": "bench",
            "forget": steps,
            "tiers": ["cold"],
            "limits": {"max_fraction": 1},
        }
        policy |= {"source": {"path": "hot", "min_age": "0s"} | (source or {})} | keys
        (self.folder / "policy.yaml").write_text(json.dumps(policy))

    def agent(self, command: str, *more: object) -> Usage:
        os.sync()
        return execute(
            COMMAND, command, self.folder / "policy.yaml", *more, "--json", "--state", self.folder / "state"
        )


def against(work: str, ours: float, peer: str, theirs: float, goal: float | None) -> list[str]:
    """A line of a table. `goal` is how many times faster than the peer the agent should be."""
    ratio = theirs / ours
    verdict = "" if goal is None else f"{goal:.2g}x: {'met' if ratio >= goal else '**missed**'}"
    return [work, f"{ours:.3g}", peer, f"{theirs:.3g}", f"{ratio:.3g}x", verdict.replace("1e+02", "100")]


COLUMNS = ["Work", "Seconds", "Beside", "Seconds", "Speed-up", "Goal"]

"""The whole job on made-up data, from plan to proven restore."""

import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.commands.history import build_report
from retention_agent.commands.run import apply_saved_plan, plan_and_save
from retention_agent.engine.export import restore_to
from retention_agent.engine.restore_selection import RestoreRequest
from retention_agent.errors import UsageError
from retention_agent.ledger.content import content_of
from retention_agent.ledger.results import RestoreResult, RunResult
from retention_agent.planner.validation import load_policy
from retention_agent.report.html import write_html
from retention_agent.report.layout import Screen, heading, text, verbatim
from retention_agent.report.terminal import render
from retention_agent.runtime.progress import Progress
from retention_agent.workspace import Workspace

_MONTHS = 4
_ROWS_A_MONTH = 7_500
_WRITTEN = ("policy.yaml", "report.html", "sensors", "archive", "restored")
_RECORD = ".demo.json"
"""Lists the files that the demo made, with their checksums."""
_POLICY = """\
# Made by `retention-agent demo`. The data is made up: no real machine is behind it.
version: 1
name: demo
source:
  path: sensors
  min_age: 0s        # by default, files younger than an hour are left alone
target: fault        # the column that a model predicts
forget: auto         # as much as a loss of one point of accuracy allows
tiers:
  - path: archive
"""


@dataclass(frozen=True)
class Demo:
    folder: str
    data: str
    result: RunResult
    restore: RestoreResult
    restored_exactly: bool
    html: str

    @property
    def exit_code(self) -> int:
        return self.result.exit_code or int(not self.restored_exactly)


def _readings(month: int) -> pa.Table:
    """Pumps mostly run well, so most readings say nothing new; faults lie near a curved boundary."""
    random, count = np.random.default_rng(month), _ROWS_A_MONTH
    model = random.integers(0, 4, count)
    load = random.beta(4, 3, count)
    temperature = 45 + 30 * load + random.normal(0, 6, count)
    vibration = random.gamma(3, 0.6 + 0.1 * model)
    pressure = random.normal(5, 0.8, count)
    strain = (temperature - 76) / 6 + (vibration - 2) * load * 1.5 + (pressure - 5) ** 2 * 0.8
    seconds = np.sort(random.integers(0, 28 * 86_400, count)).astype("timedelta64[s]")
    return pa.table(
        {
            "time": (np.datetime64(f"2025-{month:02}-01") + seconds).astype("datetime64[ms]"),
            "model": np.array(["axial", "gear", "piston", "screw"])[model],
            "load": load.round(3),
            "temperature": temperature.round(1),
            "vibration": vibration.round(2),
            "pressure": pressure.round(2),
            "humidity": pa.array(random.uniform(20, 90, count).round(1), mask=random.random(count) < 0.05),
            "fault": strain + random.normal(0, 0.25, count) > 0,
        },
        metadata={"note": "made-up data from the retention-agent demo"},
    )


def _files(folder: Path) -> dict[str, str]:
    """By path, the checksum of each file under the names that the demo writes to. A link has none."""
    tops = [folder / name for name in _WRITTEN]
    paths = [*tops, *(path for top in tops if not top.is_symlink() for path in top.rglob("*"))]
    return {
        path.relative_to(folder).as_posix(): content_of(path).digest if _is_regular(path) else ""
        for path in paths
        if path.is_symlink() or (path.exists() and not path.is_dir())
    }


def _is_regular(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _is_from_restore(folder: Path, name: str, originals: dict[str, pa.Table]) -> bool:
    """Whether a file is as the `restore` that the demo suggests leaves it."""
    path, original = folder / name, originals.get(name.removeprefix("sensors/"))
    with suppress(ValueError, OSError, AttributeError):
        if _is_regular(path) and original is not None:
            return bool(pq.ParquetFile(path).read().equals(original, check_metadata=True))
        if _is_regular(path) and name.startswith("archive/demo/ledger/"):
            return path.name == "snapshot" or json.loads(path.read_bytes()).get("operation") == "restore"
    return False


def _clear(folder: Path, originals: dict[str, pa.Table]) -> None:
    """Delete an earlier demo's files. Raises `UsageError`, deleting none, if any other is among them."""
    try:
        made = dict(json.loads((folder / _RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{folder} is not empty; name a new folder for the demo") from None
        return
    files = _files(folder)
    for name, checksum in sorted(files.items()):
        if checksum != made.get(name) and not _is_from_restore(folder, name, originals):
            raise UsageError(
                f"{folder / name} was added or changed after the last demo, so nothing there is deleted; "
                "name a new folder for the demo"
            )
    for name in files:
        (folder / name).unlink()


def run_demo(folder: Path, progress: Progress) -> Demo:
    originals = {f"month={month:02}/readings.parquet": _readings(month) for month in range(1, _MONTHS + 1)}
    _clear(folder, originals)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix="retention-agent-demo-") as scratch:
            return _run(folder, originals, Path(scratch), progress)
    finally:
        (folder / _RECORD).write_text(json.dumps(_files(folder), indent=1))


def _run(folder: Path, originals: dict[str, pa.Table], scratch: Path, progress: Progress) -> Demo:
    policy, state = folder / "policy.yaml", scratch / "state"
    policy.write_text(_POLICY)
    for name, table in originals.items():
        (folder / "sensors" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / "sensors" / name)
    page, loaded = folder / "report.html", load_policy(policy)
    with Workspace(loaded, state, progress) as workspace:
        result = apply_saved_plan(workspace, plan_and_save(workspace))
        write_html(build_report(workspace.ledger), page)
    # The proof needs only the policy, the source and the tier.
    with Workspace(loaded, scratch / "empty", progress) as workspace:
        restore = restore_to(
            workspace.context,
            workspace.pool,
            workspace.catalog,
            workspace.ledger,
            RestoreRequest(),
            folder / "restored",
        )
    copies = {name: pq.ParquetFile(folder / "restored" / name).read() for name in originals}
    exact = all(copies[name].equals(table, check_metadata=True) for name, table in originals.items())
    return Demo(str(folder), "made up", result, restore, exact, str(page))


@render.register
def _show(demo: Demo) -> Screen:
    rows = f"{_MONTHS * _ROWS_A_MONTH:,} made-up sensor readings"
    yield text(f"Wrote {rows} and a policy to {demo.folder}, then planned and applied it.")
    yield ""
    yield from render(demo.result)
    yield from heading("Restore")
    if demo.restored_exactly:
        yield text(f"  The files rebuilt in {demo.folder}/restored equal the originals exactly.", "green")
    else:
        yield text(f"  The files rebuilt in {demo.folder}/restored differ from the originals.", "bold red")
    yield from heading("Next")
    yield text(f"  Open {demo.html} in a browser, or try:")
    for command in ("report", "verify", "restore"):
        yield verbatim(f"  retention-agent {command} {demo.folder}/policy.yaml")

"""The whole job on made-up data, from plan to proven restore."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.commands.run import apply_saved_plan, plan_and_save
from retention_agent.commands.status import build_report
from retention_agent.engine.export import restore_to
from retention_agent.engine.restore_selection import RestoreRequest
from retention_agent.errors import UsageError
from retention_agent.ledger.content import content_of
from retention_agent.report.html import write_html
from retention_agent.report.results import Demo
from retention_agent.runtime.progress import Progress
from retention_agent.workspace import open_workspace

_MONTHS = 4
_ROWS_A_MONTH = 7_500
_OUTPUT_NAMES = ("policy.yaml", "report.html", "sensors", "archive", "restored")
_CHECKSUM_FILE = ".demo.json"
"""Lists the files that the demo made, with their checksums."""
_POLICY = """\
# Made by `retention-agent demo`. The data is made up: no real machine is behind it.
version: 1
name: demo
source:
  path: sensors
  min_age: 0s        # by default, files younger than an hour are left alone
target: fault        # the column that a model predicts
forget: auto         # keep a fair sample, as small as one point of accuracy and AUC allows
tiers:               # where the archive is kept
  - path: archive
"""


def _readings(month: int) -> pa.Table:
    """A month of made-up pump readings. Most say nothing new; faults lie beyond a curved boundary."""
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


def _checksums(folder: Path) -> dict[str, str]:
    """By path, the checksum of each file under the names that the demo writes to. A link has none."""
    tops = [folder / name for name in _OUTPUT_NAMES]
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


def _delete_earlier_demo(folder: Path, originals: dict[str, pa.Table]) -> None:
    """Delete an earlier demo's files. Raises `UsageError`, deleting none, if any other is among them."""
    try:
        recorded = dict(json.loads((folder / _CHECKSUM_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{folder} is not empty; name a new folder for the demo") from None
        return
    files = _checksums(folder)
    for name, checksum in sorted(files.items()):
        if checksum != recorded.get(name) and not _is_from_restore(folder, name, originals):
            raise UsageError(
                f"{folder / name} was added or changed after the last demo, so nothing there is deleted; "
                "name a new folder for the demo"
            )
    for name in files:
        (folder / name).unlink()


def run_demo(folder: Path, progress: Progress) -> Demo:
    originals = {f"month={month:02}/readings.parquet": _readings(month) for month in range(1, _MONTHS + 1)}
    _delete_earlier_demo(folder, originals)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix="retention-agent-demo-") as scratch:
            return _run(folder, originals, Path(scratch), progress)
    finally:
        (folder / _CHECKSUM_FILE).write_text(json.dumps(_checksums(folder), indent=1))


def _run(folder: Path, originals: dict[str, pa.Table], scratch: Path, progress: Progress) -> Demo:
    policy, state = folder / "policy.yaml", scratch / "state"
    policy.write_text(_POLICY)
    for name, table in originals.items():
        (folder / "sensors" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / "sensors" / name)
    page = folder / "report.html"
    with open_workspace(policy, state, progress) as workspace:
        result = apply_saved_plan(workspace, plan_and_save(workspace))
        write_html(build_report(workspace.ledger), page)
    # An empty state folder shows that the policy, the source and the archive are enough to restore.
    with open_workspace(policy, scratch / "empty", progress) as workspace:
        opened = workspace.context, workspace.pool, workspace.catalog, workspace.ledger
        restore = restore_to(*opened, RestoreRequest(), folder / "restored")
    copies = {name: pq.ParquetFile(folder / "restored" / name).read() for name in originals}
    exact = all(copies[name].equals(table, check_metadata=True) for name, table in originals.items())
    return Demo(str(folder), "made up", result, restore, exact, str(page))

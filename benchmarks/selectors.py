"""Measure the selectors and write docs/selector-benchmarks.md: `python -m benchmarks.selectors`."""

import argparse
import os
import platform
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "selector-benchmarks.md"
SECTIONS = ("overview", "forgetting", "condensing", "front", "labels", "noise", "speed")
"""Each is a module `selectors_NAME` with a `TITLE`, and a `measure` that returns Markdown."""

_INTRODUCTION = """# Selector benchmarks

`python -m benchmarks.selectors` writes this page, its figures and its verdicts. Name sections to
measure only those. The tables are downloaded on the first run; `--tables DIR` reads them from a
folder of `NAME.parquet`.

Selection is redone inside every cross-validation fold, and models are scored on that fold's
untouched test rows. Unless a section says otherwise, the model is 3-NN on standardised columns,
selectors have their default options, and figures are percentages. "Random" is the mean of three
stratified samples of the same size. Seconds are CPU time for one selection, on one thread, after
imports and compilation.

`enn`, `interior`, `cnn`, `ib3`, `drop3` and `evolutionary` select for k-NN, so this model favours
them. A policy's guard measures the model that you name."""


def main() -> None:
    # Set before NumPy loads, so that no library counts idle threads as CPU time.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    from benchmarks.tables import add_tables_option

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"default: {' '.join(SECTIONS)}")
    parser.add_argument("--page", type=Path, default=PAGE, help="the Markdown file to bring up to date")
    parser.add_argument("--jobs", type=int, default=2, help="sections measured at once (default: 2)")
    add_tables_option(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}: choose from {', '.join(SECTIONS)}")
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        running = [pool.submit(_measure, name) for name in arguments.sections or SECTIONS]
        for done in as_completed(running):
            if not done.exception():
                _write(arguments.page, *done.result())
    for done in running:
        done.result()  # a failure is raised only now, so that it does not cost the other sections


def _measure(name: str) -> tuple[str, str]:
    start = time.process_time()
    text = import_module(f"benchmarks.selectors_{name}").measure()
    print(f"{name}: {time.process_time() - start:.0f} s of CPU", file=sys.stderr)
    return name, f"{text}\n\n`python -m benchmarks.selectors {name}`, on {_hardware()}."


def _write(page: Path, name: str, text: str) -> None:
    """Replace one section, and keep the others as they were last measured."""
    from benchmarks.tables import TABLES

    titles = {each: import_module(f"benchmarks.selectors_{each}").TITLE for each in SECTIONS}
    old = page.read_text("utf-8") if page.exists() else ""
    bodies = dict(re.findall(r"^## ([^\n]+)\n\n(.*?)\s*(?=^## |\Z)", old, re.M | re.S)) | {titles[name]: text}
    sections = [f"## {title}\n\n{bodies[title]}" for title in titles.values() if title in bodies]
    used = (each for each in TABLES if any(re.search(rf"\b{each}\b", section) for section in sections))
    credits = "\n".join(f"- {each}: {TABLES[each].credit}" for each in used)
    data = (
        "## Data\n\nCredit for the data and its labels belongs to the sources.\n\n"
        f"{credits}\n- iris, wine, breast cancer, digits: UCI, through scikit-learn\n"
    )
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("\n\n".join([_INTRODUCTION, *sections, data]), "utf-8")


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}"


if __name__ == "__main__":
    main()

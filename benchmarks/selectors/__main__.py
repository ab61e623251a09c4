"""Measure the selectors and write docs/selector-benchmarks.md: `python -m benchmarks.selectors`."""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import import_module
from multiprocessing import get_context

SECTIONS = ("overview", "forgetting", "condensing", "front", "labels", "noise")
"""Each is a module here with a `TITLE`, and a `measure` that returns Markdown."""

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
    from benchmarks.pages import DOCS, Page
    from benchmarks.selectors.trial import measure

    titles = {name: import_module(f"benchmarks.selectors.{name}").TITLE for name in SECTIONS}
    bundled = "- iris, wine, breast cancer, digits: UCI, through scikit-learn\n"
    page = Page("python -m benchmarks.selectors", _INTRODUCTION, titles, bundled)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2, help="sections measured at once (default: 2)")
    arguments = page.parse(parser, DOCS / "selector-benchmarks.md")
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        for done in as_completed([pool.submit(measure, name) for name in arguments.sections]):
            page.write(arguments.page, *done.result())


if __name__ == "__main__":
    main()

"""Time the agent beside its peers and write docs/speed.md: `python -m benchmarks.speed`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.pages import DOCS, Page
from benchmarks.speed import commands, history, learning, listing, rewriting, scale, searching
from benchmarks.speed.bench import Bench

SECTIONS = {
    "rewrite": ("Rewriting a large file", rewriting.measure),
    "shapes": ("Other shapes", rewriting.measure_shapes),
    "index": ("Indexing", listing.measure),
    "start": ("Quick commands", commands.measure_start),
    "commands": ("Every command", commands.measure),
    "selectors": ("Selectors beside imbalanced-learn and scikit-learn", learning.measure),
    "searches": ("Selectors beside pymoo and a DataLoader loop", searching.measure),
    "auto": ("Planning with `auto`", learning.measure_auto),
    "scale": ("Memory and scale", scale.measure),
    "history": ("A long history", history.measure),
    "rewrites": ("Compaction and erasure", history.measure_rewrites),
    "many": ("Every selector on many rows", scale.measure_many),
    "huge": ("Every selector on one huge file", scale.measure_huge),
}
_INTRODUCTION = """# Speed

`python -m benchmarks.speed` writes this page. Name sections to measure only those, and run nothing
else beside it. It builds its inputs from public tables, needs about 15 GB in `--work DIR`, and takes
about an hour on two cores. The first use of a kernel compiles it, for some seconds that are left out.

Seconds are wall-clock time, for commands from start to exit. A speed-up below 1x means that the peer
is faster. Runs vary by up to a quarter, so lines near 1x are ties: Parquet readings and `pca` on sylva
fall on either side of their goals. See also [what 100 TB would take](scale.md)."""


def main() -> None:
    page = Page("python -m benchmarks.speed", _INTRODUCTION, {name: s[0] for name, s in SECTIONS.items()})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="where to build the inputs (default: the temporary folder)")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for the size of every input")
    arguments = page.parse(parser, DOCS / "speed.md")
    for name in arguments.sections:
        with tempfile.TemporaryDirectory(dir=arguments.work) as work:
            text = SECTIONS[name][1](Bench(Path(work), arguments.scale))
        page.write(
            arguments.page, name, text, f" --scale {arguments.scale:g}" if arguments.scale != 1 else ""
        )
        print(text, flush=True)


if __name__ == "__main__":
    main()

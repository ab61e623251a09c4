"""Write docs/guard-benchmarks.md: `python -m benchmarks.guard`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.guard import made_up, peers
from benchmarks.pages import DOCS, Page

_SECTIONS = {
    "products": ("Signal in an id column", made_up.measure_products),
    "large": ("Sources larger than the sample", made_up.measure_large),
    "nights": ("Thirty nightly runs", made_up.measure_nights),
    "peers": ("`balanced` beside kernel thinning and twinning", peers.measure),
}
_INTRODUCTION = """# Guard benchmarks

`python -m benchmarks.guard` writes this page. Name sections to measure only those. The agent runs with its
default settings. Outside models are then trained on the files that are left and on all rows, and scored on
fresh rows. Losses are in points of accuracy, and each figure is one run."""


def main() -> None:
    titles = {name: title for name, (title, _) in _SECTIONS.items()}
    page = Page("python -m benchmarks.guard", _INTRODUCTION, titles)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[5, 50], help="the sizes for `large`")
    arguments = page.parse(parser, DOCS / "guard-benchmarks.md")
    for name in arguments.sections:
        with tempfile.TemporaryDirectory() as folder:
            text = _SECTIONS[name][1](Path(folder), arguments)
        print(text, flush=True)
        page.write(arguments.page, name, text)


if __name__ == "__main__":
    main()

"""`python -m benchmarks [NAME...] [--scale N...]` prints the figures of docs/performance.md."""

from __future__ import annotations

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Cost, Figure

NAMES = (
    "repeats",
    "audio",
    "audio_layouts",
    "atomics",
    "alignment",
    "tiling",
    "reading",
    "shell",
    "startup",
)
"""Modules of this package, each with `run(scale, folder)`, which yields figures."""


def _cost(cost: Cost) -> str:
    if cost.in_children:
        return f"{cost.seconds:.3g} s"
    return f"{cost.seconds:.3g} s, {cost.peak_mb:,.0f} MB (+{max(cost.added_mb, 0):,.0f})"


def _row(figure: Figure) -> str:
    verdict = {True: ": met", False: ": **not met**", None: ""}[figure.met]
    cells = [figure.work, _cost(figure.ours), figure.baseline, _cost(figure.theirs)]
    return f"| {' | '.join(cells)} | {figure.speedup:.3g}× | {figure.target}{verdict} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--scale", nargs="+", type=int, default=[1, 10])
    options = parser.parse_args()
    missed = False
    for name in options.names:
        print(f"\n### {name}\n\n| Work | labgates | Baseline | Its cost | Speed-up | Target |")
        print("| --- " * 6 + "|")
        for scale in options.scale:
            with tempfile.TemporaryDirectory() as folder:
                for figure in importlib.import_module(f"benchmarks.{name}").run(
                    scale, Path(folder)
                ):
                    print(_row(figure), flush=True)
                    missed |= figure.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

"""Generate a small lab to try the gates on."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from pytest_labgates.core.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--broken", action="store_true", help="plant a fault for each gate")


def execute(options: argparse.Namespace) -> int:
    from pytest_labgates.demo.lab import write_lab

    demo = write_lab(options.folder, options.broken)
    print(printable(f"Wrote a lab. Check it with: labgates run {shlex.quote(str(options.folder))}"))
    for result, code in demo.planted.items():
        print(f"  planted for {result}: {code}")
    if demo.left_out:
        print(f"Left out, since the torch extra is not installed: {', '.join(demo.left_out)}")
    return 0

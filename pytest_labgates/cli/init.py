"""Print a labgates.yaml for what a lab holds."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from pytest_labgates.cli import USAGE_ERROR
from pytest_labgates.core import outputs
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lab", type=Path, metavar="DIR")
    parser.add_argument(
        "--output",
        nargs="?",
        const="",
        metavar="FILE",
        help="write it to a new file instead (default: labgates.yaml in the lab)",
    )


def execute(options: argparse.Namespace) -> int:
    from pytest_labgates.core.lab import Lab
    from pytest_labgates.discovery import discover, looked_for

    lab = outputs.resolved(options.lab)
    if not lab.is_dir():
        raise InputError("missing_file", str(options.lab), "is not a folder. Name the lab.")
    discovery = discover(Lab(lab))
    if not any(discovery.found.values()):
        reason = (
            f"labgates: {options.lab} holds nothing that labgates recognises. "
            "`labgates demo` writes an example."
        )
        for line in [reason, *discovery.notes(), *looked_for()]:
            print(printable(line), file=sys.stderr)
        return USAGE_ERROR
    if options.output is None:
        print(discovery.yaml(), end="")
        return 0
    path = options.output or options.lab / "labgates.yaml"
    outputs.new_file(path).write_text(discovery.yaml(), encoding="utf-8")
    print(printable(f"Wrote {path}. Check each line marked GUESS."))
    return 0

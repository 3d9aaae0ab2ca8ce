"""List the bad rows that the last report found in an audio subject."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from pytest_labgates.cli import _audio
from pytest_labgates.core.text import printable

_HEADER = ("file", "line", "path", "code", "detail")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _audio.add_arguments(parser)
    parser.add_argument(
        "--paths", action="store_true", help="print only the files that are absent or damaged"
    )


def execute(options: argparse.Namespace) -> int:
    results = _audio.AudioResults(options)
    bad = results.bad_rows()
    if options.paths:
        for name in bad.damaged():
            print(printable(name if "://" in name else os.path.normpath(options.lab / name)))
    else:
        print(*_HEADER, sep="\t")
        for fault in bad:
            print(*_cells(fault), sep="\t")
    for line in results.caveats():
        print(printable(line), file=sys.stderr)
    return 0


def _cells(fault: dict[str, Any]) -> list[str]:
    path = ":".join(filter(None, (fault["shard"], fault["member"])))
    cells = (fault["file"], fault["line"], path, fault["code"], fault["detail"])
    return [printable("" if cell is None else str(cell)) for cell in cells]

"""List the bad rows that the last report found in an audio subject."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pytest_labgates.cli import _audio
from pytest_labgates.core.text import printable

_HEADER = ["file", "line", "path", "code", "detail"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _audio.add_arguments(parser)
    parser.add_argument(
        "--paths", action="store_true", help="print only the files that are absent or damaged"
    )


def execute(options: argparse.Namespace) -> int:
    results = _audio.AudioResults(options)
    bad = results.bad_rows()
    if options.paths:
        lines: Iterable[str] = (_path(options.lab, name) for name in bad.damaged())
    else:
        lines = map("\t".join, itertools.chain([_HEADER], map(_cells, bad)))
    try:
        sys.stdout.buffer.writelines(os.fsencode(f"{line}\n") for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would flush once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    for line in results.caveats():
        print(printable(line), file=sys.stderr)
    return 0


def _path(lab: Path, name: str) -> str:
    """As it is, so that a script can open it, unless it could steer a terminal or a CI log."""
    path = name if "://" in name else os.path.normpath(lab / name)
    return printable(path) if re.search(r"[\x00-\x1f\x7f-\x9f]|##(vso)?\[|^\s*::", path) else path


def _cells(fault: dict[str, Any]) -> list[str]:
    path = ":".join(filter(None, (fault["shard"], fault["member"])))
    cells = (fault["file"], fault["line"], path, fault["code"], fault["detail"])
    return [printable("" if cell is None else str(cell)) for cell in cells]

"""The `labgates` command.

Each module of this package is one command. Its name is the command's, with `-` for `_`, and its
docstring is the help. It has `add_arguments(parser)` and `execute(options)`, which returns the exit
code. All are imported for every command, so each imports what is slow inside `execute`.
"""

from __future__ import annotations

import argparse
import importlib
import io
import pkgutil
import sys
from collections.abc import Sequence
from importlib import metadata

from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import printable

RED, USAGE_ERROR = 1, 4
"""Exit codes, as pytest has them."""
_OWN_OPTIONS = ("-h", "--help", "--version")


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # An ASCII locale must not end a command.
    words = list(sys.argv[1:] if arguments is None else arguments)
    if "run" in words and words[0].startswith("-") and words[0] not in _OWN_OPTIONS:
        # `run` refuses an option before the lab, and leaves no earlier report that is green.
        words.remove("run")
        words.insert(0, "run")
    options = _parser().parse_args(words)
    try:
        return int(options.execute(options))
    except (InputError, OSError) as error:
        print(printable(f"labgates: {error}"), file=sys.stderr)
        return USAGE_ERROR


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="labgates", description="Required checks for an ML lab.")
    version = metadata.version("pytest-labgates")
    parser.add_argument("--version", action="version", version=f"labgates {version}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{__name__}.{found.name}")
        purpose = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(
            found.name.replace("_", "-"), help=purpose, description=purpose
        )
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser

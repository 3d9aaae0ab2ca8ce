"""Run the gates on a lab."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pytest_labgates.cli import RED, USAGE_ERROR
from pytest_labgates.core.processes import receipt

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_USAGE = "labgates run DIR [options]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Every word comes to `execute`, a mistaken option too: it must not leave a green report.
    parser.prefix_chars = "\0"
    parser.add_argument("words", nargs=argparse.REMAINDER)


def execute(options: argparse.Namespace) -> int:
    words: list[str] = options.words
    if words[:1] in (["-h"], ["--help"]):
        print(_help())
        return 0
    if not words or words[0].startswith("-"):
        _retire_report(words)
        print(f"labgates: name the lab first: {_USAGE}", file=sys.stderr)
        return USAGE_ERROR
    lab, *rest = words
    # A fixed rootdir keeps pytest's cache here, whatever paths the other options name.
    arguments = ["--pyargs", "pytest_labgates.gates", "--rootdir=.", "--no-header"]
    arguments += [f"--lab-data={lab}", *rest]
    with tempfile.TemporaryDirectory(prefix="labgates-") as folder:
        code = _run_pytest(arguments, folder)
        told = os.listdir(folder)
    if receipt.STARTED not in told:
        _retire_report(arguments)
    if code < 0:
        print(f"\nlabgates: pytest was ended by {signal.strsignal(-code)!r}.", file=sys.stderr)
        return 128 - code
    if code == 0 and receipt.GREEN not in told and not _only_lists(rest):
        print(
            "\nlabgates: pytest ended with code 0, but wrote no report that says `pass`. "
            "Look for a gate or conftest.py that ends the process, and at pytest's `addopts`.",
            file=sys.stderr,
        )
        return RED
    return code


def _run_pytest(arguments: Sequence[str], receipt_folder: str) -> int:
    command = [sys.executable, "-P", "-m", "pytest", *arguments]
    process = subprocess.Popen(command, env=os.environ | {receipt.VARIABLE: receipt_folder})
    handlers = {
        number: signal.signal(number, lambda number, frame: process.send_signal(number))
        for number in _PASSED_ON
    }
    try:
        return process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _retire_report(arguments: Sequence[str]) -> None:
    from pytest_labgates.plugin.session.reporting import retire_report

    retire_report([*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *arguments], Path.cwd())


def _only_lists(arguments: Sequence[str]) -> bool:
    from pytest_labgates.plugin.session.reporting import only_lists

    return only_lists(arguments)


def _help() -> str:
    from pytest_labgates.plugin import add_run_options

    parser = argparse.ArgumentParser(
        usage=_USAGE,
        description=__doc__,
        epilog="Any other option is pytest's, such as -n 8, -k audio.decode, -m gpu, -x or --lf.",
    )
    parser.add_argument("lab", metavar="DIR", help="the lab to check")
    add_run_options(parser.add_argument)
    return parser.format_help().rstrip()

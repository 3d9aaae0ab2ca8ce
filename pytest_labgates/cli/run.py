"""Run the gates on a lab."""

from __future__ import annotations

import argparse
import os
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lab", metavar="DIR")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="options for pytest")


def execute(options: argparse.Namespace) -> int:
    """Become pytest, so that signals and the exit code are its own."""
    # A fixed rootdir keeps pytest's cache here, whatever paths the other options name.
    gates = ["--pyargs", "pytest_labgates.gates", "--rootdir=.", f"--lab-data={options.lab}"]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "pytest", *gates, *options.rest])

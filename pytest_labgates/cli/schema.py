"""Print the JSON Schema of labgates.yaml as one file, for an editor."""

from __future__ import annotations

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command takes none."""


def execute(options: argparse.Namespace) -> int:
    from pytest_labgates import families
    from pytest_labgates.config.document import installed_schema

    print(json.dumps(installed_schema(families.names()), indent=2))
    return 0

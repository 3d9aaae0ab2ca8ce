"""The command that runs one result of a report again."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from pytest_labgates.core.text import printable

_KEPT_OPTIONS = ("--lab-config", "--lab-profile", "--lab-cluster")
_KEYWORD = re.compile(r"[A-Za-z0-9_:+\-.\[\]\\/]+")
"""What pytest's `-k` takes as one word."""


def keyword_for(result_id: str) -> str:
    """A `-k` expression for a result. An id that is not one word is matched by all its words."""
    in_node_id = printable(result_id).encode("unicode_escape").decode()
    words = [word for word in _KEYWORD.findall(in_node_id) if word not in ("and", "or", "not")]
    return " and ".join(words)


def command(environment: Mapping[str, Any], result_id: str) -> str | None:
    """From the folder in which the run started. None if the report does not name its command."""
    first_job = next(iter(environment.get("jobs") or [environment]))
    if not first_job.get("command"):
        return None
    options = dict(_lab_options(first_job["command"]))
    if "--lab-data" in options:
        words = ["labgates", "run", options["--lab-data"]]
    else:
        words = ["pytest", "--pyargs", "pytest_labgates.gates"]  # The ini file names the lab.
    words += [f"{name}={options[name]}" for name in _KEPT_OPTIONS if name in options]
    return shlex.join([*words, "-k", keyword_for(result_id)])


def _lab_options(words: list[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.startswith("--lab-"):
            name, has_value, value = word.partition("=")
            yield name, value if has_value else following

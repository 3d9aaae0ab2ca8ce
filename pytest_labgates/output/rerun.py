"""The command that runs one result of a report again."""

from __future__ import annotations

import itertools
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

_KEPT_OPTIONS = ("--lab-config", "--lab-profile", "--lab-cluster")
_NOT_IN_A_KEYWORD = re.compile(r"[^A-Za-z0-9_:\-./]")


def keyword_for(result_id: str) -> str:
    """The word by which `-k` selects one result: its id, with `+20+` for a space and so on."""
    gate, _, subject = result_id.removesuffix("]").partition("[")
    escaped = _NOT_IN_A_KEYWORD.sub(lambda found: f"+{ord(found[0]):x}+", subject)
    return f"{gate}[{escaped}]"


def command(environment: Mapping[str, Any], result_id: str) -> str | None:
    """From the folder in which the run started. None if the report does not name its command."""
    first_job = next(iter(environment.get("jobs") or [environment]))
    if not first_job.get("command"):
        return None
    options = lab_options(first_job["command"])
    if "--lab-data" in options:
        words = ["labgates", "run", options["--lab-data"]]
    else:
        words = ["pytest", "--pyargs", "pytest_labgates.gates"]  # The ini file names the lab.
    words += [f"{name}={options[name]}" for name in _KEPT_OPTIONS if name in options]
    return shlex.join([*words, "-k", keyword_for(result_id)])


def lab_options(words: Sequence[str]) -> dict[str, str]:
    """The last value of each `--lab-` option, even in a command line that a parser would refuse."""
    options = {}
    for word, following in itertools.pairwise([*words, ""]):
        if word.startswith("--lab-"):
            name, has_value, value = word.partition("=")
            options[name] = value if has_value else following
    return options

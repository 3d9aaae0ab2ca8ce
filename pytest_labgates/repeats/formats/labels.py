"""Values that name a cell or describe a run, as the same text however they were saved."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal

BENCHMARK = "benchmark"
"""The field that holds a tool's own name for a cell."""
REPEAT = "repeat"
"""The field of a pattern that numbers the repeats."""
DECODE_AXES = ("tp", "batch")
"""The fields of a decode grid."""

RUN_WORDS = frozenset(
    {"run", "run_id", "run_number", "rep", "repeat", "repetition", "trial"}
    | {"iter", "iteration", "round", "pid"}
)
"""The names of fields that tell one run from the next."""
RESULT_WORDS = re.compile(r"(?i)bench|perf|result|timing|latency|throughput")
"""In a path, these suggest benchmark results."""
NUMBERED_FILE = re.compile(r"(?i)(?<![a-z])(?:r|run|rep|repeat)[-_=]?[0-9]+\.[a-z]+(?:\.gz)?$")

_ENCODER = json.JSONEncoder(sort_keys=True, default=str)
_CLOCK_TIME = re.compile(r"[0-9]{2}:[0-9]{2}:[0-9]{2}|[0-9]{8}[-_T][0-9]{6}")
_WHOLE = re.compile(r"(-?[0-9]+)\.0*")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


def label(value: object) -> str:
    """`12`, `12.0` and `"12"` are all `12`. The versions `"3.1"` and `"3.10"` stay apart."""
    text = value.strip() if isinstance(value, str) else _ENCODER.encode(value)
    if text.lower() in ("true", "false"):
        return text.lower()
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else unicodedata.normalize("NFC", text)


def comparable(value: object) -> Decimal | str:
    """For matching the configuration, where `2` stands for a file's `02` and `0.5` for `0.50`."""
    text = label(value)
    return Decimal(text) if _DECIMAL.fullmatch(text) else text


def is_clock_time(value: object) -> bool:
    """Whether it is text with a time of day, such as a run's start."""
    return isinstance(value, str) and _CLOCK_TIME.search(value) is not None


def cell_name(fields: Mapping[str, str]) -> str:
    """`tp=2 batch=4`. Baselines and waivers hold these names, so their form never changes."""
    parts = [value if key == BENCHMARK else f"{key}={value}" for key, value in fields.items()]
    return " ".join(parts) or "all"


def with_parameters(name: str, parameters: Mapping[str, object]) -> str:
    """`sort size=4`, whatever order the parameters came in."""
    return " ".join([name, *(f"{key}={label(parameters[key])}" for key in sorted(parameters))])

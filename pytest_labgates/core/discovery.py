"""What each family's discovery shares: grouping files, ranking and capping them, and naming."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError

MOST_OPENED = 300
"""Of one kind of candidate. Opening every file of a large lab would take minutes."""

Listing = Mapping[str, Sequence[str]]
"""The names of the files in each folder of a lab. Folders are relative, and the lab's own is ""."""


@dataclass(frozen=True)
class Found:
    """A subject that discovery recognised.

    `guesses` gives, for each setting that can change a verdict and was not read from the files,
    what the user should check. Its keys reach the subject's gates as `lab.guessed`. With `lacks`,
    which says why the data cannot be judged and what to do, the subject's one result is
    `<family>.discovered`, which is inconclusive.
    """

    name: str
    settings: Mapping[str, Any]
    guesses: Mapping[str, str] = field(default_factory=dict)
    lacks: str = ""


@dataclass(frozen=True)
class Remark:
    """A line for the user about what discovery left out by a stated rule. It is never a doubt."""

    text: str


@dataclass(frozen=True)
class Candidate:
    """Files that may be one subject, and the pattern or path that names them."""

    pattern: str
    paths: Sequence[str]


def candidates_in(
    folder: str, names: Iterable[str], as_pattern: Callable[[str], str]
) -> list[Candidate]:
    """Files of one folder, grouped where `as_pattern` gives their names the same pattern."""
    start = os.path.join(folder, "")
    series: dict[str, list[str]] = {}
    for name in names:
        pattern = as_pattern(name) if escape(name) == name else escape(name)
        series.setdefault(pattern, []).append(start + name)
    return [
        Candidate(escape(start) + pattern if len(paths) > 1 else escape(paths[0]), paths)
        for pattern, paths in series.items()
    ]


def recognised(
    candidates: Iterable[Candidate],
    recognise: Callable[[Candidate], Iterable[Found]],
    *,
    noun: str,
    hint: re.Pattern[str] | None = None,
    most: int = MOST_OPENED,
) -> Iterator[Found | Remark]:
    """The subjects among the likeliest candidates: those whose pattern has the `hint` come first.

    A candidate for which `recognise` raises InputError is of no known kind, and so no subject.
    Those past `most` make one incomplete subject.
    """
    ranked = list(candidates)
    if hint is not None:
        ranked.sort(key=lambda candidate: not hint.search(candidate.pattern))
    for candidate in ranked[:most]:
        try:
            yield from recognise(candidate)
        except InputError:
            continue
    if unopened := ranked[most:]:
        lacks = (
            f"{len(unopened):,} of {len(ranked):,} possible {noun} were not opened, such as "
            f"{unopened[0].pattern}. Name the subjects in a labgates.yaml."
        )
        yield Found("unopened", {}, lacks=lacks)


def subject_name(*choices: str) -> str:
    """The first choice that has anything left once slashes and pattern marks become dashes."""
    names = (re.sub(r"[/{}*]+", "-", choice).strip("-") for choice in choices)
    return next(filter(None, names), "subject")

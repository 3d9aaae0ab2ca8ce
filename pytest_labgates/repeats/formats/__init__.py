"""What a format declares, and makes of a file. Each is a module, registered by an entry point."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pytest_labgates.core.declaration.registry import Registry
from pytest_labgates.core.discovery import Listing
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.text import listed

Better = Literal["lower", "higher"]

RepeatUnit = Literal["process", "sample", "row"]
"""Separate processes, samples inside one, or rows of a table, which could be either."""

_KEY = re.compile(rb'"(\w{1,60})"\s*:')


class Fault(NamedTuple):
    """What is wrong with one record. With a `metric`, the other metrics are untouched."""

    code: str
    detail: str
    metric: str | None = None


@dataclass(frozen=True)
class Record:
    """One JSON object or row."""

    source: str
    """Its place, such as `a.csv:12`."""
    data: dict[str, Any]
    """Its fields, by the settings' dotted paths. One that the tool left out may hold a `Fault`."""
    fault: Fault | None = None
    """Set where the tool itself says that it has no result."""
    _: KW_ONLY
    number: int | None = None
    """Which repeat it is, if it says so."""
    units: Mapping[str, str] = field(default_factory=dict)
    """For each metric whose unit the file states, such as `ms` or `MB/s`."""
    work: Mapping[str, str] = field(default_factory=dict)
    """What it was asked to do, such as its threads. Other work is another cell."""
    sizes: Mapping[str, float] = field(default_factory=dict)
    """Amounts of work that vary a little from run to run, such as the tokens in a request."""
    setup: Mapping[str, str] = field(default_factory=dict)
    """The machine and the build, on which repeats and their baseline must agree."""
    slow_start: str = ""
    """What a slow first repeat means, where warming up is not the cure."""
    completed: float | None = None
    """The requests that it completed, if it does not say how many were asked for."""


@dataclass(frozen=True)
class Benchmark:
    """The records of one cell in one file."""

    name: str | None
    """The tool's own name for the cell."""
    records: Sequence[Record]
    _: KW_ONLY
    fields: Mapping[str, str] = field(default_factory=dict)
    """For a cell with no name, the value of each field of `cell_by`."""


@dataclass(frozen=True)
class Asked:
    """The user has said that the files hold benchmark results, and may have named the metrics."""

    metrics: Sequence[str] = ()


@dataclass(frozen=True)
class Head:
    """The start of a file, by which discovery recognises it."""

    file: LabFile
    data: bytes
    asked: Asked | None = None

    def has_keys(self, *keys: str) -> bool:
        """Whether these JSON keys all occur, at any depth."""
        return self.keys.issuperset(keys)

    @cached_property
    def keys(self) -> set[str]:
        return {key.decode() for key in _KEY.findall(self.data)}


@dataclass(frozen=True)
class Recognised:
    """How to read a file that a format has recognised."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """Any that are needed besides `files` and `format`."""
    guesses: Mapping[str, str] = field(default_factory=dict)
    """For each setting that was guessed, what the user should check."""
    _: KW_ONLY
    needs_series: bool = False
    """Whether the file holds a single repeat, and so proves nothing alone."""
    series: str = ""
    """From its folder, the pattern of the files that go with it, if the tool names those."""
    constant: Mapping[str, str] = field(default_factory=dict)
    """The guessed fields of `cell_by` that have one value in this file, and that value."""
    lacks: str = ""
    """Why it cannot be read, and what to do."""
    may_be_settings: bool = False
    """Whether its only times are whole numbers in a lone JSON object, as in a configuration."""


def by_keys(*keys: str) -> Callable[[Head], Recognised | None]:
    """A `recognise` for files that have all of these JSON keys, and need no settings."""
    return lambda head: Recognised() if head.has_keys(*keys) else None


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of result file. Its entry point in `labgates.benchmark_formats` names it."""

    read: Callable[[LabFile, Any], Iterable[Benchmark]]
    """Takes a file and the subject's `Settings`. Raises InputError if it cannot read the file."""
    metric: str | None
    """The default metric. With None, the subject gives `metrics`, and `cell_by` names the cells."""
    better: Better = "lower"
    """Which way is good for the default metric."""
    repeat_unit: RepeatUnit = "sample"
    """What the repeats inside one file are."""
    lists_repeats: bool = False
    """Whether the repeats are the items of a list in one record, rather than a record each."""
    more_repeats: str = "the tool"
    """The tool's option that asks for more repeats."""
    file_metric: str | None = None
    """The default metric where each file gives one repeat, if that is another."""
    noisy_metrics: Mapping[str, str] = field(default_factory=dict)
    """For each metric whose CV can be high in a steady benchmark, what to judge instead."""
    suffixes: Sequence[str] = (".json", ".jsonl")
    """The files that discovery shows to `recognise`, zipped or not."""
    recognise: Callable[[Head], Recognised | None] = lambda head: None
    in_folder: str = ""
    """For a tool that writes a folder with a file for each cell: their pattern inside it."""
    summaries: Callable[[Listing], Iterable[str]] = lambda listing: ()
    """The files of a lab that only restate others, and that discovery leaves out."""

    @property
    def names_cells(self) -> bool:
        return self.metric is not None


FORMATS: Registry[Format] = Registry("labgates.benchmark_formats", "benchmark format")

EXPORT_JSON = "For hyperfine, write JSON with --export-json: its CSV has no repeats."


def tool_names() -> str:
    """The formats that are one tool's, listed for a message."""
    return listed((name for name, format in FORMATS.items() if format.names_cells), 30)

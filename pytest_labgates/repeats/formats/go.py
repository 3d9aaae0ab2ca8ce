"""The text that `go test -bench` prints: a line for each repeat."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator

from pytest_labgates.core.reading.files import MAX_JSON_BYTES, LabFile, naming_foreign, read_text
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.formats import Benchmark, Fault, Format, Head, Recognised, Record
from pytest_labgates.repeats.formats.documents import other_tool

_SETUP = ("goos", "goarch", "cpu")
_HEADER = re.compile(r"(goos|goarch|pkg|cpu):\s(.*)")
_NAME = re.compile(r"(Benchmark(?![a-z])\S*)\s+(.*)")
_FIGURES = re.compile(r"\s*([0-9]+)((?:\s+(?:[0-9.]+(?:e[-+]?[0-9]+)?|NaN|[-+]Inf)\s+\S+)+)\s*")
_FAILED = re.compile(r"--- FAIL: (Benchmark\S*)")
_START = re.compile(rb"^Benchmark\S*\s+[0-9]+\s+[0-9.e+]+ \S+/\S|^goos: ", re.MULTILINE)


def _read(file: LabFile, settings: object) -> list[Benchmark]:
    with naming_foreign(file, ["the text of `go test -bench`"]):
        lines = read_text(file, MAX_JSON_BYTES).splitlines()
    records = collections.defaultdict(list)
    for name, record in _records(file, lines):
        records[name].append(record)
    if not records:
        raise other_tool(file, "line that starts with the name of a benchmark")
    if not any(record.fault for own in records.values() for record in own):
        _check_ending(file, lines)
    return [Benchmark(name, own) for name, own in records.items()]


def _records(file: LabFile, lines: list[str]) -> Iterator[tuple[str, Record]]:
    """What a benchmark prints comes between its name and its figures, so the name may wait."""
    header: dict[str, str] = {}
    name = ""
    for number, line in enumerate(lines, 1):
        if found := _HEADER.fullmatch(line):
            header[found[1]] = found[2].strip()
        elif found := _NAME.fullmatch(line):
            name, line = found.groups()
        work = {"pkg": header["pkg"]} if "pkg" in header else {}
        if failed := _FAILED.search(line):
            fault = Fault("failed_run", "reports a failure")
            yield failed[1], Record(file.line(number), {}, fault, work=work)
            name = ""
        elif name and (figures := _FIGURES.fullmatch(line)):
            words = figures[2].split()
            data = header | {"iterations": figures[1]}
            data |= zip(words[1::2], words[::2], strict=True)
            setup = {key: header[key] for key in _SETUP if key in header}
            yield name, Record(file.line(number), data, work=work, setup=setup)
            name = ""


def _check_ending(file: LabFile, lines: list[str]) -> None:
    """Each package that `go test` starts ends in PASS. A file of bare results has no packages."""
    is_open = False
    for number, line in enumerate(lines, 1):
        if line.startswith(("FAIL", "panic:")):
            message = "says that the tests failed, so benchmarks may be missing. Mend them."
            raise InputError("bad_value", file.line(number), message)
        is_open = line.startswith("pkg: ") or (is_open and not line.startswith(("PASS", "ok ")))
    if is_open:
        message = "ends before `go test` printed PASS. Was it cut short? Run it again."
        raise InputError("bad_format", file.name, message)


def _recognise(head: Head) -> Recognised | None:
    return Recognised() if b"Benchmark" in head.data and _START.search(head.data) else None


FORMAT = Format(
    read=_read,
    metric="ns/op",
    more_repeats="-count",
    suffixes=(".txt", ".bench"),
    recognise=_recognise,
)

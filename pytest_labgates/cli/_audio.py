"""What `bad-rows` and `clean` share: an audio subject's results in the last report."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_labgates.core.results import InputError, Status
from pytest_labgates.core.text import listed

if TYPE_CHECKING:
    from pytest_labgates.audio import BadRows
    from pytest_labgates.output.report import Report, Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lab", type=Path, metavar="DIR")
    parser.add_argument("subject", metavar="SUBJECT", help="the name of an audio subject")
    parser.add_argument(
        "--lab-report",
        type=Path,
        default=Path("labgates-report"),
        metavar="DIR",
        help="the report of the last run (default: %(default)s)",
    )


class AudioResults:
    """The results of the built-in audio gates on one subject, by gate."""

    def __init__(self, options: argparse.Namespace) -> None:
        from pytest_labgates import audio

        if not options.lab.is_dir():
            raise InputError("missing_file", str(options.lab), "is not a folder. Name the lab.")
        self.folder: Path = options.lab_report.expanduser()
        self.report = _read(self.folder)
        gates = audio.FAMILY.gate_names
        results = [result for result in self.report.results if result.gate in gates]
        self.by_gate = {
            result.gate: result for result in results if result.subject == options.subject
        }
        if not self.by_gate:
            known = listed(dict.fromkeys(result.subject for result in results)) or "none"
            message = f"has no audio subject {options.subject!r}. It has: {known}."
            raise InputError("no_match", str(self.folder), message)
        self._require_lab(options.lab)
        ids = {f"{gate}[{options.subject}]" for gate in gates}.intersection(self.report.configured)
        self.unfinished = sorted(ids - {r.id for r in self.by_gate.values() if _is_finished(r)})
        """The results that are absent, or that ended before every row was judged."""

    def _require_lab(self, lab: Path) -> None:
        """A lab may have moved, or been checked in CI. Then its files must be the report's."""
        then = self.report.environment.get("lab")
        if isinstance(then, str) and os.path.isdir(then):
            difference = "" if os.path.samefile(then, lab) else f"it is that of {then}"
        else:
            difference = next(self._differences(lab), "")
        if difference:
            message = f"is not the report of {lab}: {difference}. Run the gates on this lab."
            raise InputError("bad_value", str(self.folder), message)

    def _differences(self, lab: Path) -> Iterator[str]:
        for file in (file for result in self.by_gate.values() for file in result.inputs):
            path = lab / file.path
            if "://" not in file.path and not (
                path.is_file() and path.stat().st_size == file.bytes
            ):
                yield f"{file.path} had {file.bytes:,} bytes"
        for name in self.bad_rows().damaged(absent=False):
            if "://" not in name and not (lab / name).exists():
                yield f"{name} was there"

    def bad_rows(self) -> BadRows:
        from pytest_labgates.audio.cleaning.bad_rows import ARTIFACTS, BadRows

        artifacts = [result.artifacts for result in self.by_gate.values()]
        paths = [each[name] for each in artifacts for name in ARTIFACTS if name in each]
        return BadRows.load(self.folder / path for path in paths)

    def caveats(self) -> list[str]:
        """What the list of bad rows may lack."""
        lines = []
        if self.unfinished:
            lines.append(f"Not finished: {listed(self.unfinished)}. Bad rows may be missing.")
        decode = self.by_gate.get("audio.decode")
        if decode and decode.evidence.get("method", "all") != "all":
            tested, rows = decode.evidence["samples_tested"], decode.evidence["rows"]
            lines.append(
                f"Only a sample was decoded ({tested:,} of {rows:,} rows), so other rows may be "
                "bad. Run the gates with `samples: all` to find them all."
            )
        unjudged = max(result.evidence.get("rows_unjudged", 0) for result in self.by_gate.values())
        if unjudged:
            lines.append(f"Rows that could not be checked are not counted as bad: {unjudged:,}.")
        return lines


def _read(folder: Path) -> Report:
    from pytest_labgates.core.reading.files import LabFile
    from pytest_labgates.output.report import Report

    path = folder / "report.json"
    if not path.exists():
        message = "holds no report. Run the gates first, or name the folder with --lab-report."
        raise InputError("missing_file", str(folder), message)
    return Report.read(LabFile.at(path, str(path)))


def _is_finished(result: Result) -> bool:
    return "bad_rows" in result.artifacts and result.status != Status.ERROR

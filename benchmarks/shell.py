"""What the plugin costs around the gates: discovery and drawing."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Figure, measure
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.demo.lab import write_lab
from pytest_labgates.discovery import discover
from pytest_labgates.output.folder import ReportFolder
from pytest_labgates.output.report import Report


def run(scale: int, folder: Path) -> Iterator[Figure]:
    write_lab(folder / "lab", broken=True)
    if scale == 1:
        yield _drawing(folder)
    yield _discovery(folder / "lab", files=100_000 * scale)


def _pytest(folder: Path, *arguments: str) -> Callable[[], object]:
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    return lambda: subprocess.run(command, cwd=folder, capture_output=True, check=False)


def _write_pages(folder: Path) -> Callable[[], object]:
    report = Report.read(LabFile.at(folder / "labgates-report" / "report.json", "report.json"))
    return lambda: ReportFolder(folder).finish(report)


def _drawing(folder: Path) -> Figure:
    gates = ("--pyargs", "pytest_labgates.gates", "--lab-data=lab")
    theirs = measure(_pytest, folder, *gates, repeats=2)
    ours = measure(_write_pages, folder, repeats=1)
    work = "Drawing and writing the broken demo's report"
    return Figure(work, "the whole run", ours, theirs, "< 2 s", ours.seconds < 2)


def _discover(lab: Path) -> Callable[[], object]:
    return lambda: discover(Lab(lab))


def _walk(lab: Path) -> Callable[[], object]:
    return lambda: list(os.walk(lab))


def _discovery(lab: Path, files: int) -> Figure:
    """The demo lab, among folders of clips, each with a transcript and a JSON sidecar."""
    for number in range(files):
        path = (
            lab
            / "clips"
            / f"{number // 1000}"
            / f"{number // 3}.{('wav', 'txt', 'json')[number % 3]}"
        )
        if number % 1000 == 0:
            path.parent.mkdir(parents=True)
        path.touch()
    ours, theirs = measure(_discover, lab), measure(_walk, lab)
    return Figure(
        f"Discovery, {files:,} files", "`os.walk`", ours, theirs, "< 10 s", ours.seconds < 10
    )

"""The raw results of one side of a run: a file for each repeat, read as any subject's are."""

from __future__ import annotations

import dataclasses
import json
import shutil
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.cores import cpu_model
from pytest_labgates.core.reading.patterns import Match
from pytest_labgates.core.results import Finding
from pytest_labgates.repeats.cells.grid import COMMAND_FAILED, TIMED, RepeatGrid, read_grid
from pytest_labgates.repeats.formats import FORMATS
from pytest_labgates.repeats.formats.labels import REPEAT, cell_name
from pytest_labgates.repeats.runner.commands import Command, CommandError
from pytest_labgates.repeats.settings import OUTPUT, Settings

BUILD_LIMIT_S = 3600

Job = tuple[tuple[str, str], ...]
"""The fields with which the command is run."""


@dataclass
class Side:
    """One command, and what its runs have given so far."""

    name: str
    command: Command
    lab: Lab
    """The folder of raw results, which both sides share."""
    is_baseline: bool = False
    matches: list[Match] = field(default_factory=list)
    failures: dict[Job, Finding] = field(default_factory=dict)
    """A job that has failed is not run again. The empty job stands for all."""

    def has_failed(self, job: Job) -> bool:
        return job in self.failures or () in self.failures

    def build(self, template: str | Sequence[str], settings: Settings) -> None:
        try:
            command = dataclasses.replace(self.command, template=template)
            command.run({}, max(settings.budget_s, BUILD_LIMIT_S))
        except CommandError as error:
            self._fail((), f"In the build, {error}")

    def run(self, job: Job, number: int, settings: Settings) -> None:
        """Repeat 0 is a warm-up, of which nothing is kept."""
        if self.has_failed(job):
            return
        folder = self.lab.root.with_name("output")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        fields = {**dict(job), REPEAT: str(number), OUTPUT: str(folder / "result")}
        output = None if settings.is_timed else folder
        try:
            seconds = self.command.run(fields, settings.budget_s, output, settings.is_timed)
        except CommandError as error:
            self._fail(job, f"In {f'repeat {number}' if number else 'the warm-up'}, {error}")
            return
        if settings.is_timed:
            (folder / "result").write_text(json.dumps({TIMED: seconds, REPEAT: number}))
        if number:
            self._keep(sorted(folder.iterdir()), dict(job), number)

    def grid(self, settings: Settings) -> RepeatGrid:
        """A cell whose command failed has that fault, in place of the shortage that follows."""
        grid = read_grid(self.lab, settings, self.matches, self.is_baseline)
        # A stored baseline may come from another machine, whether or not the results name it.
        machine = {} if "cpu" in settings.may_differ else {"cpu": cpu_model()}
        cells = []
        for cell in grid.cells:
            own = [f for job, f in self.failures.items() if set(job) <= cell.fields.items()]
            follow = ("missing_cell", "too_few_repeats") if own else ()
            others = [fault for fault in cell.faults if fault.code not in follow]
            if own or cell.runs or not self.is_baseline:  # What the baseline lacks is new.
                same = {**machine, **cell.same}
                cells.append(dataclasses.replace(cell, faults=[*own, *others], same=same))
        return dataclasses.replace(grid, cells=cells)

    def _fail(self, job: Job, message: str) -> None:
        where = cell_name(dict(job)) + (" in the baseline" if self.is_baseline else "")
        self.failures[job] = Finding(COMMAND_FAILED, where, message)

    def _keep(self, outputs: Sequence[Path], fields: Mapping[str, str], number: int) -> None:
        """Files with the first one's extension are all results, and their names tell them apart."""
        results = [path for path in outputs if path.suffix == outputs[0].suffix]
        inside = [format.in_folder for _, format in FORMATS.items() if format.in_folder]
        for written in results:
            own = {**fields, OUTPUT: written.name} if len(results) > 1 else fields
            names = [f"{key}={urllib.parse.quote(own[key], safe='')[:200]}" for key in own]
            kept = self.lab.root.joinpath(self.name, *names, f"run{number}{_suffix(written)}")
            kept.parent.mkdir(parents=True, exist_ok=True)
            written.rename(kept)
            files = sorted(file for pattern in inside for file in kept.glob(pattern)) or [kept]
            self.matches += [Match(file, {**own, REPEAT: str(number)}) for file in files]


def _suffix(written: Path) -> str:
    """The readers go by a file's extension, and `{output}` has none unless the command adds it."""
    if written.suffix or written.is_dir():
        return "".join(written.suffixes)
    with written.open("rb") as file:
        first = file.readline(2**12).removeprefix(b"\xef\xbb\xbf")
    starts = {b"{": ".json", b"[": ".json", b"PAR1": ".parquet", b"ARROW1": ".feather"}
    by_start = (suffix for start, suffix in starts.items() if first.lstrip().startswith(start))
    return next(by_start, ".txt" if b": " in first else ".tsv" if b"\t" in first else ".csv")

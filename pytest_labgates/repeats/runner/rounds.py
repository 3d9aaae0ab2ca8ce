"""Add repeats, and look at them at planned sizes, until every cell is decided or time is up.

Each look gets an equal share of the risk. So a bound holds at all looks at once, and therefore
at whichever of them is the last.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import json
import math
import os
import random
import shutil
import tempfile
import time
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.cores import cpu_model
from pytest_labgates.core.reading.patterns import Match
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.repeats.cells.cell import Cell
from pytest_labgates.repeats.cells.grid import COMMAND_FAILED, TIMED, Look, RepeatGrid, read_grid
from pytest_labgates.repeats.comparison import rules
from pytest_labgates.repeats.comparison.baseline import load_baseline
from pytest_labgates.repeats.comparison.pairing import pair_cells
from pytest_labgates.repeats.discover import settings_of_output
from pytest_labgates.repeats.formats import FORMATS
from pytest_labgates.repeats.formats.values import REPEAT, cell_name, label
from pytest_labgates.repeats.runner.commands import Command, CommandError, checkouts
from pytest_labgates.repeats.settings import OUTPUT, Metric, Settings
from pytest_labgates.repeats.statistics import cv_bounds, population_cv, within

BUILD_LIMIT_S = 3600

Job = tuple[tuple[str, str], ...]
"""The fields with which the command is run."""
GROWTH = 1.4
"""From one look to the next."""
FEWEST_COMPARED = 5
"""Repeats before a comparison may stop. Fewer say too little about the noise."""
SEED = 0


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


def look_sizes(settings: Settings) -> list[int]:
    """2, 3, 5, 7, 10, 14, 20, 28, 40, 56, 79, 100."""
    first = max(settings.min_repeats, FEWEST_COMPARED if settings.has_baseline else 2)
    sizes = [min(first, settings.max_repeats)]
    while sizes[-1] < settings.max_repeats:
        sizes.append(min(math.ceil(sizes[-1] * GROWTH), settings.max_repeats))
    return sizes


def run_grid(lab: Lab, settings: Settings) -> RepeatGrid:
    """Run the subject's commands, and sort their results into cells."""
    assert settings.command is not None
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="labgates-")))
        raw = Lab(scratch / "runs")
        raw.root.mkdir()
        new = Command(settings.command, lab.root, lab.environment or os.environ)
        old, name = None, ""
        if settings.base:
            old, new, commit = stack.enter_context(checkouts(new, settings.base, scratch))
            name = f"{settings.base} ({commit[:12]})"
        elif settings.baseline_command:
            old = dataclasses.replace(new, template=settings.baseline_command)
            name = str(old)
        sides = [Side("new", new, raw), *([Side("old", old, raw, is_baseline=True)] if old else [])]
        if settings.build:
            for side in sides if settings.base else sides[:1]:
                side.build(settings.build, settings)
        grid = Rounds(lab, settings, sides).run()
        artifacts = {}
        if lab.scratch:
            artifacts["runs"] = Path(shutil.make_archive(f"{lab.scratch}/runs", "zip", raw.root))
        return dataclasses.replace(grid, baseline_name=name, artifacts=artifacts)


class Rounds:
    """The state of one run: how many repeats each job has, and what each look showed."""

    def __init__(self, lab: Lab, settings: Settings, sides: Sequence[Side]) -> None:
        self._lab, self._settings, self._sides = lab, settings, sides
        self._sizes = look_sizes(settings)
        names = settings.path_fields
        values = itertools.product(*(map(label, settings.grid[name]) for name in names))
        self._repeats: dict[Job, int] = {tuple(zip(names, own, strict=True)): 0 for own in values}
        self._history: dict[str, dict[int, Look]] = collections.defaultdict(dict)
        self._random = random.Random(SEED)
        self._orders: dict[Job, list[Side]] = {}
        self._end = time.monotonic() + settings.budget_s

    def run(self) -> RepeatGrid:
        jobs = list(self._repeats)
        for job, side, _ in itertools.product(jobs, self._sides, range(self._settings.warmup)):
            side.run(job, 0, self._settings)
        # Results that cannot be read should not cost more than one repeat.
        self._advance(dict.fromkeys(jobs, 1))
        firsts = [side.matches[0].path for side in self._sides if side.matches]
        self._settings = settings_of_output(self._settings, self._sides[0].lab, firsts)
        grid = self._grid()
        while jobs and not grid.errors and self._advance({job: self._next(job) for job in jobs}):
            grid = self._grid()
            jobs = list(dict.fromkeys(map(self._job_of, self._undecided(grid))))
        history = {where: list(looks.values()) for where, looks in self._history.items()}
        return dataclasses.replace(grid, history=history)

    def _next(self, job: Job) -> int:
        return next((size for size in self._sizes if size > self._repeats[job]), 0)

    def _advance(self, targets: dict[Job, int]) -> bool:
        """Run the jobs round by round up to their targets, and say whether any ran."""
        before = sum(self._repeats.values())
        while jobs := [job for job, target in targets.items() if self._may_run(job, target)]:
            self._random.shuffle(jobs)
            for job in jobs:
                if self._may_run(job, targets[job]):
                    self._repeat(job)
        return sum(self._repeats.values()) > before

    def _may_run(self, job: Job, target: int) -> bool:
        done = self._repeats[job]
        has_time = done < self._settings.min_repeats or time.monotonic() < self._end
        return done < target and has_time and not self._sides[0].has_failed(job)

    def _repeat(self, job: Job) -> None:
        """A random order, and then its reverse, so that neither side is first more often."""
        self._repeats[job] = number = self._repeats[job] + 1
        drawn = self._random.sample(self._sides, len(self._sides))
        self._orders[job] = drawn if number % 2 else self._orders[job][::-1]
        for side in self._orders[job]:
            side.run(job, number, self._settings)
        most = len(self._repeats) * self._settings.max_repeats
        self._lab.progress(sum(self._repeats.values()), most, "repeats at most")

    def _grid(self) -> RepeatGrid:
        new, *old = (side.grid(self._settings) for side in self._sides)
        looks = len(self._sizes) + 1  # The end of the time is one more.
        baseline = old[0] if old else None
        return dataclasses.replace(new, looks=looks, baseline=baseline, lab=self._lab)

    def _job_of(self, cell: Cell) -> Job:
        return tuple((name, cell.fields[name]) for name in self._settings.path_fields)

    def _undecided(self, grid: RepeatGrid) -> Iterator[Cell]:
        """More repeats cure no fault of a record, so a cell without enough valid ones is done."""
        yield from (c for c in grid.cells for m in grid.metrics if _cv_is_open(grid, c, m))
        pairs: Sequence[rules.Pair] = ()
        # With no baseline, or one that cannot be read, the CV alone decides.
        with contextlib.suppress(InputError):
            if baseline := load_baseline(grid, grid.lab.subject)[1]:
                pairs = pair_cells(grid, baseline)[0]
        cells = {cell.name: cell for cell in grid.cells}
        for pair, change in zip(pairs, rules.judge(pairs, grid.level), strict=True):
            look = Look(change.repeats, change.regression_pct, change.lower_pct, change.upper_pct)
            self._history[pair.where][look.repeats] = look
            if not change.is_settled:
                yield cells[change.cell]


def _cv_is_open(grid: RepeatGrid, cell: Cell, metric: Metric) -> bool:
    """Whether the CV does not pass yet, and more repeats could still make it."""
    values = cell.series[metric.name].values
    if (cv := population_cv(values)) is None or len(values) < grid.settings.min_repeats:
        return False
    limit = grid.settings.in_cell(metric, cell.name).max_cv_pct
    lower, upper = cv_bounds(cv, len(values), grid.level)
    return within(lower, limit) and not within(upper if grid.settings.confidence else cv, limit)

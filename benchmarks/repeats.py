"""10,000 result files, against a plain script that takes their CV and checks nothing else.

Two repeats a cell is the dearest layout, since most of the work is done once for each cell.
"""

from __future__ import annotations

import contextlib
import csv
import functools
import io
import itertools
import json
import random
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, in_turn

FILES = 10_000
SECONDS_ALLOWED = 5
CELLS, RUNS = 1_000, 5
GATES = Path(__file__).parents[1] / "gates" / "test_repeats.py"
COMPONENTS = ("attention", "norm", "router", "moe", "collective", "head", "other")
SIZES = (1, 2, 4, 8)
SUBJECT: dict[str, Any] = {
    "files": "runs/tp{tp}-b{batch}-r{repeat}.json",
    "metrics": ["summary.step_ms"],
    "components": "summary.parts_ms",
}


def run(scale: int, folder: Path) -> Iterator[Figure]:
    for repeats in (10, 2):
        yield _figure(FILES * scale, repeats, folder / str(repeats), SECONDS_ALLOWED * scale)
    for suffix in (".csv", ".parquet"):
        yield _comparison(CELLS * scale, suffix, folder / suffix.lstrip("."))


def _figure(files: int, repeats: int, folder: Path, allowed: float) -> Figure:
    batches = files // len(SIZES) // repeats
    _write_lab(folder / "lab", batches, repeats)
    ours, plain = in_turn(
        functools.partial(whole_run, folder),
        functools.partial(plain_script, folder, batches, repeats),
        repeats=3 if files == FILES else 1,
    )
    return Figure(
        f"Both gates and the report, {files:,} files, {repeats} a cell",
        "a plain script: the CV and medians, with no validation",
        ours,
        plain,
        f"under {allowed} s",
        ours.seconds < allowed,
    )


def _cells(batches: int) -> Iterator[tuple[int, int]]:
    return itertools.product(SIZES, range(1, batches + 1))


def _write_lab(lab: Path, batches: int, repeats: int) -> None:
    (lab / "runs").mkdir(parents=True)
    (lab / "labgates.yaml").write_text(json.dumps({"version": 1, "repeats": {"grid": SUBJECT}}))
    noise = random.Random(1)
    for (tp, batch), repeat in itertools.product(_cells(batches), range(repeats)):
        parts = {name: noise.gauss(2, 0.05) for name in COMPONENTS}
        result = {"summary": {"step_ms": sum(parts.values()), "parts_ms": parts}}
        path = lab / SUBJECT["files"].format(tp=tp, batch=batch, repeat=repeat)
        path.write_text(json.dumps(result, indent=1))


def whole_run(folder: Path) -> Callable[[], object]:
    import pytest

    arguments = [str(GATES), f"--lab-data={folder / 'lab'}", f"--lab-report={folder / 'report'}"]

    def work() -> None:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            code = pytest.main([*arguments, "-p", "no:cacheprovider"])
        assert code == 0, output.getvalue()

    return work


def plain_script(folder: Path, batches: int, repeats: int) -> Callable[[], object]:
    return functools.partial(_plain, folder, batches, repeats)


def _plain(folder: Path, batches: int, repeats: int) -> None:
    table = {}
    for tp, batch in _cells(batches):
        names = [SUBJECT["files"].format(tp=tp, batch=batch, repeat=r) for r in range(repeats)]
        runs = [json.loads((folder / "lab" / name).read_text())["summary"] for name in names]
        steps = [one["step_ms"] for one in runs]
        table[f"{tp}x{batch}"] = {
            "runs": runs,
            "median": statistics.median(steps),
            "cv": statistics.pstdev(steps) / statistics.fmean(steps),
            "parts": {c: statistics.median(one["parts_ms"][c] for one in runs) for c in COMPONENTS},
        }
    (folder / "plain.json").write_text(json.dumps(table, indent=2))


def _comparison(cells: int, suffix: str, folder: Path) -> Figure:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    folder.mkdir()
    noise = random.Random(2)
    for side, repeat in itertools.product(("old", "new"), range(RUNS)):
        times = [noise.lognormvariate(0, 0.03) for _ in range(cells)]
        table = pa.table({"op": [f"op{cell}" for cell in range(cells)], "ms": times})
        pyarrow.csv.write_csv(table, folder / f"{side}{repeat}.csv")
        pyarrow.parquet.write_table(table, folder / f"{side}{repeat}.parquet")
    ours, plain = in_turn(
        functools.partial(regression, folder, suffix),
        functools.partial(t_tests, folder),
        repeats=3 if cells == CELLS else 1,
    )
    work = f"`repeats.regression` on {cells:,} cells, from {2 * RUNS} {suffix} tables"
    return Figure(work, "a plain script: scipy's t test on each cell of the CSV", ours, plain)


def regression(folder: Path, suffix: str) -> Callable[[], object]:
    import pyarrow.parquet  # noqa: F401
    import scipy.special  # noqa: F401

    from pytest_labgates.core.lab import Lab
    from pytest_labgates.repeats import Settings, measure_regression, open_grid

    settings = Settings(
        files="new{repeat}" + suffix,
        baseline_files="old{repeat}" + suffix,
        cell_by=["op"],
        metrics={"ms": {"better": "lower"}},
    )
    return lambda: measure_regression(open_grid(Lab(folder), settings), "suite")


def t_tests(folder: Path) -> Callable[[], object]:
    from scipy import stats

    def times(side: str) -> dict[str, list[float]]:
        cells: dict[str, list[float]] = {}
        for repeat in range(RUNS):
            with (folder / f"{side}{repeat}.csv").open() as file:
                for row in csv.DictReader(file):
                    cells.setdefault(row["op"], []).append(float(row["ms"]))
        return cells

    def work() -> object:
        old, new = times("old"), times("new")
        return [stats.ttest_ind(old[op], new[op], equal_var=False) for op in new]

    return work

"""Draw each benchmark cell over a sequence of reports, and name its step changes."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_labgates.core.outputs import new_file, resolved
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import counted, printable

if TYPE_CHECKING:
    from pytest_labgates.output.report import Report
    from pytest_labgates.repeats.comparison.baseline import Baseline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reports", type=Path, nargs="+", metavar="REPORT_DIR", help="oldest first")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="the page")
    parser.add_argument(
        "--min-step-pct",
        type=percentage,
        default=3.0,
        metavar="PCT",
        help="the smallest change that is called a step (default: 3)",
    )


def execute(options: argparse.Namespace) -> int:
    from pytest_labgates.core.reading.files import LabFile
    from pytest_labgates.output import trend
    from pytest_labgates.output.report import Report
    from pytest_labgates.repeats.trend import trends

    output = new_file(options.output, ours=trend.MARK)
    given = map(resolved, options.reports)
    files = [path / "report.json" if path.is_dir() else path for path in given]
    names = [str(path) for path in options.reports]
    history, starts = [], []
    notes: list[str] = []
    for name, file in zip(names, files, strict=True):
        report = Report.read(LabFile.at(file, str(file)))
        history.append(_subjects(name, report, notes))
        starts.append(report.environment.get("started"))
    plots = list(trends(history, names, options.min_step_pct))
    if not plots:
        message = "has no complete cell of repeats.cv, nor has any other report. Run that gate."
        raise InputError("bad_value", names[0], message)
    notes += _on_order(names, starts)
    steps = [sentence for _, sentences in plots for sentence in sentences]
    summary = (
        f"{counted(len(steps), 'step change')} in {counted(len(plots), 'cell')} "
        f"over {counted(len(names), 'report')}"
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(trend.page(plots, names, summary, notes), encoding="utf-8")
    for text in [*(f"note: {note}" for note in notes), *steps, f"{summary}: {options.output}"]:
        print(printable(text))
    return 0


def percentage(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a number from 0")
    return float(text)


def _subjects(name: str, report: Report, notes: list[str]) -> dict[str, Baseline]:
    """What the report measured. Whatever it leaves out is added to `notes`."""
    from pytest_labgates.repeats.comparison.baseline import Baseline, as_report

    results = [result for result in report.results if result.gate == "repeats.cv"]
    if not results:
        notes.append(f"{name} has no result of repeats.cv")
    notes += [
        f"{name} has {r.id} as {r.status}, with no figures" for r in results if not r.evidence
    ]
    with as_report(name):
        return {r.subject: Baseline.from_evidence(r.evidence) for r in results if r.evidence}


def _on_order(names: Sequence[str], starts: Sequence[object]) -> list[str]:
    """A shell puts `run10` before `run2`."""
    for at in range(1, len(names)):
        earlier, later = starts[at - 1 : at + 1]
        if isinstance(earlier, str) and isinstance(later, str) and later < earlier:
            return [f"{names[at]} started before {names[at - 1]}. Give the oldest report first."]
    return []

"""The report as `summary.md`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pytest_labgates.core.charts import Table
from pytest_labgates.core.results import Status
from pytest_labgates.core.text import clipped, printable
from pytest_labgates.output import rerun
from pytest_labgates.output.report import Report, Result

MAX_BYTES = 1_000_000
"""GitHub drops a step's whole summary if it is over 1 MiB."""
FINDINGS_SHOWN = 5
NOTES_SHOWN = 50

_RED_MARK = "❌"
_MARKS = {Status.PASS: "✅", Status.WAIVED: "⚠️", Status.SKIPPED: "⏭️"}


def summary(report: Report, max_bytes: int = MAX_BYTES) -> str:
    """Red results first, so that they are the last to be cut at `max_bytes`."""
    kept, room = [], max_bytes - 100
    for block in _blocks(report):
        room -= len(block.encode()) + 1
        if room < 0:
            kept.append("\nCut short here. The rest is in `report.html`.")
            break
        kept.append(block)
    return "\n".join(kept) + "\n"


def table(chart: Table) -> str:
    """A table under its title. Its cells stay text, and red rows are marked."""
    lines = [_text(chart.title), "", _row(["", *map(_cell, chart.header)])]
    lines.append(_row(["---"] * (1 + len(chart.header))))
    for index, cells in enumerate(chart.rows):
        lines.append(_row([_RED_MARK if index in chart.red_rows else "", *map(_cell, cells)]))
    return "\n".join(lines)


def _blocks(report: Report) -> Iterator[str]:
    results = report.red_first()
    yield f"## labgates: {report.status} ({report.tally})\n"
    for note in report.notes[:NOTES_SHOWN]:
        yield f"- {_text(note)}"
    for result in results:
        if result.status.red or result.status is Status.WAIVED:
            yield _details(result, rerun.command(report.environment, result.id))
            yield from _tables(result)
    if results:
        yield "\n| Result | Status | Measured against limit |\n| --- | --- | --- |"
    for result in results:
        yield _row([_cell(result.id), _status(result), _cell(result.summary)])
    for result in results:
        if result.status is Status.PASS and (tables := _tables(result)):
            yield f"\n### {_status(result)}: {_text(result.id)}"
            yield from tables


def _status(result: Result) -> str:
    return f"{_MARKS.get(result.status, _RED_MARK)} {result.status}"


def _details(result: Result, command: str | None) -> str:
    lines = [f"\n### {_status(result)}: {_text(result.id)}\n\n{_text(result.summary)}\n"]
    lines += [
        f"- {_text(finding.code)} at {_text(finding.where)}: {_text(finding.message)}"
        for finding in result.findings[:FINDINGS_SHOWN]
    ]
    if hidden := len(result.findings[FINDINGS_SHOWN:]) + result.omitted.get("findings", 0):
        lines.append(f"- and {hidden:,} more")
    if command and result.status.red:
        lines.append(f"\nRerun it alone: {_text(command)}")
    return "\n".join(lines)


def _tables(result: Result) -> list[str]:
    try:
        return [f"\n{table(chart)}" for chart in result.charts() if isinstance(chart, Table)]
    except Exception:  # Drawing never changes a verdict, and the page says what went wrong.
        return []


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """A code span: the one place where GitHub makes no link, mention or emoji out of text."""
    text = clipped(printable(text), 1000)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _cell(text: str) -> str:
    return _text(text).replace("|", "\\|") if text else ""

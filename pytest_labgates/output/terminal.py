"""Results as lines of text."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from pytest_labgates.core.results import Status
from pytest_labgates.core.text import printable
from pytest_labgates.output import rerun
from pytest_labgates.output.report import Report, Result

FINDINGS_SHOWN = 12
ALL_SHOWN_UP_TO = 30
"""With more results than this, the table has the red ones and counts the rest."""


def explanation(result: Result, most: int = FINDINGS_SHOWN) -> str:
    """What is wrong, where, and what to do."""
    lines = [f"{result.status}: {result.summary}"]
    for finding in result.findings[:most]:
        label = finding.code if finding.severity == "error" else f"{finding.code}, warning"
        lines.append(f"  [{label}] {finding.where}: {finding.message}")
    if hidden := len(result.findings[most:]) + result.omitted.get("findings", 0):
        lines.append(f"  and {hidden:,} more findings in the report")
    lines += [f"  {name} (in the report folder): {path}" for name, path in result.artifacts.items()]
    return "\n".join(map(printable, lines))


def notes(report: Report) -> list[str]:
    return [printable(f"note: {note}") for note in report.notes]


def table(report: Report) -> Iterator[tuple[Status | None, str]]:
    """The lines of the closing table, each with the status that should colour it."""
    red = [result for result in report.results if result.status.red]
    shown = report.results if len(report.results) <= ALL_SHOWN_UP_TO else red
    width = min(max((len(printable(result.id)) for result in shown), default=0), 60)
    if shown:
        yield None, f"{'result':<{width}}  {'status':<12}  measured against limit"
    for result in shown:
        measured = printable(result.summary + _warnings([result]))
        yield result.status, f"{printable(result.id):<{width}}  {result.status:<12}  {measured}"
    if len(shown) < len(report.results):
        yield None, _counted_rest([result for result in report.results if not result.status.red])
    if red and (command := rerun.command(report.environment, red[0].id)):
        yield None, printable(f"To rerun one alone: {command}")


def _warnings(results: Sequence[Result]) -> str:
    findings = [finding for result in results for finding in result.findings]
    codes = dict.fromkeys(finding.code for finding in findings if finding.severity == "warning")
    return f" [warning: {', '.join(codes)}]" if codes else ""


def _counted_rest(results: Sequence[Result]) -> str:
    counts = collections.Counter(result.status for result in results)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    return printable(f"Listed only in the report: {tally}{_warnings(results)}")


def verdict(report: Report) -> str:
    return f"labgates: {report.status.upper()} ({report.tally})"

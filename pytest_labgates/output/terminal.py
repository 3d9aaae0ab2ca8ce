"""Results as lines of text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from pytest_labgates import families
from pytest_labgates.core.results import Status
from pytest_labgates.core.text import counted, printable
from pytest_labgates.output import rerun
from pytest_labgates.output.report import NOT_REACHED, Entry, Report, Result

FINDINGS_SHOWN = 12
"""Shared among the red results, of which each shows at least two."""
GREEN_SHOWN_UP_TO = 30
"""With more results than this, or with a red one, the green ones are only counted."""

Line = tuple[Status | None, str]
"""A line of the closing table, with the status that should colour it."""


def explanation(result: Result, most: int = FINDINGS_SHOWN) -> str:
    """What is wrong, where, and what to do."""
    lines = [f"{result.status}: {result.summary}", *_findings(result, result.findings, most)]
    return "\n".join(map(printable, lines))


def notes(report: Report) -> list[str]:
    return [printable(f"note: {note}") for note in report.notes]


def table(report: Report, details: Mapping[str, Sequence[str]] | None = None) -> Iterator[Line]:
    """Each fault once, under the first result that has it. `details` are more lines by result."""
    red = [result for result in report.results if result.status.red]
    lists_all = not red and len(report.results) <= GREEN_SHOWN_UP_TO
    shown = [result for result in report.results if lists_all or _is_notable(result)]
    width = min(max((len(printable(result.id)) for result in shown), default=0), 40)
    most = max(FINDINGS_SHOWN // max(len(red), 1), 2)
    told_by: dict[tuple[str, str, str], str] = {}
    for result in shown:
        subject = f"{result.gate.partition('.')[0]} {result.subject}"
        faults = [(subject, entry.code, entry.where) for entry in result.findings]
        new = [e for e, fault in zip(result.findings, faults, strict=True) if fault not in told_by]
        cause = ""
        if result.status.red and faults and not new:
            cause = f"as {told_by[faults[0]]}"
        elif [entry.code for entry in new] == ["blocked"]:
            cause = f"{new[0].where}: {new[0].message}"
        head = f"{printable(result.id):<{width}}  {result.status:<12}"
        yield result.status, f"{head}  {printable(cause or result.summary)}"
        if not cause and result.status is not Status.WAIVED:
            lines = [*_findings(result, new, most), *(details or {}).get(result.id, [])]
            yield from ((None, printable(line)) for line in lines)
            if families.is_built_in(result.gate):
                told_by = dict.fromkeys(faults, result.id) | told_by
    if not_run := sum(result.summary == NOT_REACHED for result in red):
        yield None, f"The run ended before {counted(not_run, 'result')}."
    if red and (command := rerun.command(report.environment, red[0].id)):
        yield None, printable(f"To rerun one alone: {command}")


def _is_notable(result: Result) -> bool:
    if result.summary == NOT_REACHED:
        return False
    return bool(result.findings) or result.status.red or "the waiver " in result.summary


def _findings(result: Result, entries: Sequence[Entry], most: int) -> list[str]:
    lines = []
    for entry in entries[:most]:
        label = entry.code if entry.severity == "error" else f"{entry.code}, warning"
        lines.append(f"  [{label}] {entry.where}: {entry.message}")
    hidden = len(entries[most:]) + result.omitted.get("findings", 0)
    if lines and hidden:
        lines[-1] += f" (And {hidden:,} more in the report.)"
    return lines


def verdict(report: Report) -> str:
    return f"labgates: {report.status.upper()} ({report.tally})"

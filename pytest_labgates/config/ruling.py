"""Apply a result's waivers to its faults, one fault at a time, and judge what is left."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from pytest_labgates.config.waivers import Waiver
from pytest_labgates.core.results import Finding, Measurement, Remainder, Status, Waived, worst
from pytest_labgates.core.text import counted

_WAIVABLE = (Status.FAIL, Status.INCONCLUSIVE)


@dataclass(frozen=True)
class Ruling:
    """A result under its waivers."""

    status: Status
    findings: Sequence[Finding]
    """Those that keep the result red come first, and the worst first among them."""
    on_waivers: Sequence[Finding]
    """A warning on what each waiver did."""
    evidence: Any
    """For the gate's assertions: the evidence of what is left, where that was judged."""
    rest_must_hold: bool
    """Whether what is left was judged and found sound, so that no assertion on it may fail."""


class _Account:
    """One waiver, and what it has covered so far."""

    def __init__(self, waiver: Waiver, today: date) -> None:
        self.waiver = waiver
        self.expired = waiver.has_expired(today)
        self.fitting = 0
        self.covered = 0
        self.covered_conclusion = False

    def wants(self, finding: Finding) -> bool:
        return finding.status in _WAIVABLE and self.waiver.code in (None, finding.code)

    def fits_whole(self, finding: Finding) -> bool:
        return self.waiver.fits((finding.where, finding.group or finding.where))

    def take(self, faults: int) -> int:
        """Cover as many of these fitting faults as there is room for."""
        self.fitting += faults
        room = 0 if self.expired else (self.waiver.at_most or math.inf) - self.covered
        taken = int(min(faults, room))
        self.covered += taken
        return taken

    def take_conclusion(self, finding: Finding) -> bool:
        """Only a blanket waiver, or one that names its code, covers a conclusion."""
        named = self.waiver.is_blanket or self.waiver.code == finding.code
        if not (named and self.wants(finding) and self.fits_whole(finding)):
            return False
        self.covered_conclusion = True
        return not self.expired

    def warning(self, has_errors: bool) -> Finding:
        waiver = self.waiver
        if not self.fitting and not self.covered_conclusion:
            advice = "never covers an error" if has_errors else "covers nothing. Remove it"
            code, message = "waiver_unneeded", f"The waiver {advice}"
        elif self.expired:
            code, message = "waiver_expired", f"The waiver expired on {waiver.expires}"
        else:
            code, message = "waived", f"Waived until {waiver.expires}{self._extent()}"
        where = waiver.result if waiver.where == "*" else waiver.where
        return Finding.warning(code, where, f"{message}: {waiver.reason}")

    def _extent(self) -> str:
        if self.covered < self.fitting:
            return f", for {self.covered:,} of the {self.fitting:,} faults that fit (`at_most`)"
        return f", for {counted(self.covered, 'fault')}" if self.covered else ""


def rule(measurement: Measurement[Any], waivers: Sequence[Waiver], today: date) -> Ruling:
    """Under any waiver but a blanket one, what is left must pass by itself."""
    accounts = [_Account(waiver, today) for waiver in waivers]
    red = [finding for finding in measurement.findings if finding.status.red]
    conclusions = [finding for finding in red if finding.conclusion]
    faults = [finding for finding in red if not finding.conclusion]
    waived = Waived()
    standing = []
    for finding in faults:
        covered = _cover(finding, accounts)
        waived.add(finding, covered)
        if covered < max(finding.faults, 1):
            standing.append(finding)

    rest = _remainder(measurement, waived, accounts)
    if rest is not None:
        standing = [finding for finding in standing if not _is_tolerated(finding, rest)]
        conclusions = _conclusions_on(rest, waivers[0].result)
    unexcused = [c for c in conclusions if not any(a.take_conclusion(c) for a in accounts)]
    standing += unexcused

    status = worst(finding.status for finding in standing)
    if red and not standing:
        status = Status.WAIVED
    return Ruling(
        status=status,
        findings=_in_order(standing, [*conclusions, *measurement.findings]),
        on_waivers=[account.warning(status is Status.ERROR) for account in accounts],
        evidence=measurement.evidence if rest is None else rest.evidence,
        rest_must_hold=rest is not None and not standing and not conclusions,
    )


def _cover(finding: Finding, accounts: Sequence[_Account]) -> int:
    """How many of the finding's faults are covered. Each goes to the first waiver with room."""
    wanting = [account for account in accounts if account.wants(finding)]
    whole = [account for account in wanting if account.fits_whole(finding)]
    by_place = [account for account in wanting if account not in whole]
    covered = 0
    if by_place and finding.places is not None:
        for place in finding.places:
            for account in by_place:
                if account.waiver.fits(place) and account.take(1):
                    covered += 1
                    break
    for account in whole:
        covered += account.take(max(finding.faults, 1) - covered)
    return covered


def _remainder(
    measurement: Measurement[Any], waived: Waived, accounts: Sequence[_Account]
) -> Remainder[Any] | None:
    in_force = [account for account in accounts if not account.expired]
    if measurement.remainder is None or any(account.waiver.is_blanket for account in in_force):
        return None
    if not any(account.covered for account in in_force):
        return None
    return measurement.remainder(waived)


def _is_tolerated(finding: Finding, rest: Remainder[Any]) -> bool:
    return finding.code in rest.tolerated and finding.status in _WAIVABLE and not finding.fatal


def _conclusions_on(rest: Remainder[Any], result_id: str) -> list[Finding]:
    if rest.judged <= 0:
        message = (
            "The waivers cover everything that was checked, so nothing is proven. Narrow them, "
            "or waive the whole result with no `code`, `where` or `at_most`."
        )
        return [Finding("nothing_left", result_id, message, Status.INCONCLUSIVE, conclusion=True)]
    return [
        dataclasses.replace(finding, message=f"Without the waived faults: {finding.message}")
        for finding in rest.conclusions
        if finding.status.red
    ]


def _in_order(standing: Sequence[Finding], findings: Sequence[Finding]) -> list[Finding]:
    stands = {id(finding) for finding in standing}
    once = {id(finding): finding for finding in findings}.values()
    return sorted(once, key=lambda finding: (id(finding) not in stands, -finding.status.weight))

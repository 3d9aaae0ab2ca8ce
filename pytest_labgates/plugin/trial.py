"""One gate applied to one subject, while it runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import pytest

from pytest_labgates.config import Subject, Waiver
from pytest_labgates.config.ruling import Ruling, rule
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import clipped
from pytest_labgates.core.verdict import Measurement


@dataclass
class Trial:
    """A gate and a subject, and what has come of them so far."""

    gate: str
    subject: Subject
    lab: Lab
    waivers: Sequence[Waiver] = ()
    measurement: Measurement[Any] | None = None
    ruling: Ruling | None = None
    raised: list[Finding] = field(default_factory=list)
    duration_s: float = 0.0
    card: str = ""
    """The name of the GPU that it holds."""

    @property
    def id(self) -> str:
        return self.subject.result_id(self.gate)

    @property
    def device(self) -> str:
        return self.lab.device

    def record(self, measurement: Measurement[Evidence], /) -> Evidence:
        """Keep the measurement, and return the evidence on which the gate's invariant must hold."""
        if not isinstance(measurement, Measurement):
            message = f"records {clipped(repr(measurement))}. Record a Measurement."
            raise InputError("bad_evidence", self.gate, message)
        if self.measurement is not None:
            raise InputError("bad_evidence", self.gate, "records twice. Record one measurement.")
        self.measurement = measurement
        self.ruling = self.under_waivers(measurement)
        evidence: Evidence = self.ruling.evidence
        return evidence

    def under_waivers(self, measurement: Measurement[Any]) -> Ruling:
        return rule(measurement, self.waivers, datetime.now(UTC).date())


TRIAL = pytest.StashKey[Trial]()


def trial_of(request: pytest.FixtureRequest) -> Trial:
    """The trial that a fixture serves."""
    if TRIAL not in request.node.stash:
        pytest.fail(f"{request.fixturename} serves gates: add @pytest.mark.gate", pytrace=False)
    trial: Trial = request.node.stash[TRIAL]
    return trial

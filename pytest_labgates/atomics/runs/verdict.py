"""Turn a case into a measurement, and judge what waivers leave of it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from pytest_labgates.atomics.runs import findings
from pytest_labgates.atomics.runs.case import Case
from pytest_labgates.atomics.runs.causes import innocent_cause
from pytest_labgates.atomics.runs.evidence import ScatterEvidence, TargetError, evidence_of
from pytest_labgates.core.text import beside_limit, counted
from pytest_labgates.core.verdict import Measurement


def judge(case: Case, extend: Callable[[ScatterEvidence], Evidence]) -> Measurement[Evidence]:
    """`extend` adds the caller's own keys to the evidence."""
    cause = innocent_cause(case) if case.outside.any() else None
    faults, evidence = list(findings.faults(case, cause)), evidence_of(case, cause)

    def remainder(waived: Waived) -> Remainder[Evidence]:
        gone = np.zeros_like(case.kept)
        for finding, targets in faults:
            if waived.covers(finding):
                gone |= targets
        rest = case.without(gone)
        conclusions = list(findings.conclusions(rest))
        return Remainder(extend(evidence_of(rest)), int(rest.written.sum()), conclusions)

    found = [finding for finding, _ in faults]
    return Measurement(
        _summary(evidence),
        extend(evidence),
        [*found, *findings.conclusions(case), *findings.warnings(case)],
        {"outside_bound": _outside_table(case)} if case.outside.any() else {},
        remainder=remainder,
    )


def _outside_table(case: Case) -> pa.Table:
    targets = case.ranked[: case.outside.sum()]
    return pa.table(
        {
            "target": [case.naming.target(target) for target in targets.tolist()],
            "terms": case.sums.terms[targets],
            "exact_sum": case.sums.high[targets],
            "observed": case.farthest.value[targets],
            "error": case.farthest.error[targets],
            "bound": case.sums.bound[targets],
            "run": case.farthest.run[targets],
        }
    )


def _summary(evidence: ScatterEvidence) -> str:
    if evidence.power.targets_with_terms == 0 and not evidence.worst_targets:
        return f"no non-zero term in {counted(evidence.fanout_edges, 'edge')}"
    parts = [f"{counted(evidence.targets_outside_bound, 'target')} outside the bound"]
    if evidence.targets_miscounted:
        parts.append(f"{evidence.targets_miscounted:,} miscounted")
    if evidence.require_deterministic:
        runs = counted(evidence.observed_repetitions, "run")
        varying = evidence.varying_targets
        parts.append(f"{varying:,} varying over {runs}" if varying else f"identical in {runs}")
    if evidence.worst_targets:
        parts.append(_worst(evidence.worst_targets[0]))
    return ", ".join(parts)


def _worst(target: TargetError) -> str:
    """The target with the largest error outside the bound, or else the one nearest its bound."""
    limit = f"(limit {target.bound:.3g})"
    if target.error is None:
        return f"an output that is not finite {limit}"
    if target.error > target.bound:
        return f"largest error {beside_limit(target.error, target.bound, 3)} {limit}"
    return f"worst error against its bound {target.error:.3g} {limit}"

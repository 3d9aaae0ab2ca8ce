"""`atomics.divergence`: two runs of a simulation have the same spikes, or part through rounding."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Literal

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.numerics.floats import finite
from pytest_labgates.atomics.steps import findings
from pytest_labgates.atomics.steps.comparison import ASSUMPTIONS, Comparison, Verdict, compare
from pytest_labgates.atomics.steps.parting import History
from pytest_labgates.atomics.steps.raster import Raster, raster
from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True, kw_only=True)
class DifferingNeuron:
    """Steps are those at which spikes arrive."""

    neuron: str
    """Its name."""
    fires_in: Literal["events", "other_events"]
    """The run in which it fires."""
    verdict: Verdict
    """Whether rounding explains that."""
    order_sensitive_sums: Count
    """How many of its inputs, up to there, the order of summation can change."""
    first_order_sensitive_step: int | None
    """The earliest of them."""
    bound: float | None
    """The most that rounding can move that one."""
    first_rounded_step: int | None
    """The earliest of them that `other_inputs` shows to differ from its exact sum."""


@dataclass(frozen=True)
class InputOutsideBound:
    step: int
    """Its row in `other_inputs`."""
    neuron: str
    """The neuron that received it."""
    observed: float | None
    """Null if it is not finite."""
    exact_sum: float
    """What the spikes add up to."""
    bound: float
    """The most that rounding can explain."""


@dataclass(frozen=True, kw_only=True)
class DivergenceEvidence:
    spikes: Count
    """Those of `events`."""
    other_spikes: Count
    """Those of `other_events`."""
    shared_spikes: Count
    """The spikes before the first difference."""
    first_differing_step: int | None
    """Null if the runs have the same spikes."""
    differing_neurons: Count
    """The neurons that fire at that step in only one run."""
    unexplained_neurons: Count
    """Those of them that rounding is not shown to explain."""
    neurons: list[DifferingNeuron]
    """The first 100 differing neurons."""
    input_steps_checked: Count
    """The rows of `other_inputs` that were held to the bound."""
    inputs_outside_bound: Count
    """The values in them that no order of summation gives."""
    first_input_outside_bound: InputOutsideBound | None
    """The earliest of those."""
    raster: Raster | None
    """Both runs' spikes around the first difference."""
    assumptions: str
    """What the verdict takes for granted."""


def check_divergence(graph: CsrGraph) -> Measurement[DivergenceEvidence]:
    """Compare `events` with `other_events`. No kernel runs, so this needs no torch."""
    runs, overflow = compare(graph), Overflow()
    parting, audit = runs.parting, runs.audit
    neurons = [_described(runs, history) for history in runs.histories]
    evidence = DivergenceEvidence(
        spikes=len(graph.spikes.steps),
        other_spikes=len(runs.other.steps),
        shared_spikes=runs.shared_spikes,
        first_differing_step=parting.step if parting else None,
        differing_neurons=len(neurons),
        unexplained_neurons=sum(neuron.verdict != "explained" for neuron in neurons),
        neurons=overflow.cap("neurons", neurons),
        input_steps_checked=audit.steps if audit else 0,
        inputs_outside_bound=audit.outside if audit else 0,
        first_input_outside_bound=_first_outside(runs),
        raster=raster(graph, runs.other, parting) if parting else None,
        assumptions=ASSUMPTIONS,
    )

    def remainder(waived: Waived) -> Remainder[DivergenceEvidence]:
        waived_neurons = waived.count_of(findings.NEURON_CODES)
        rest = dataclasses.replace(
            evidence,
            unexplained_neurons=evidence.unexplained_neurons - waived_neurons,
            inputs_outside_bound=evidence.inputs_outside_bound - waived.count_of(["outside_bound"]),
        )
        doubts = list(findings.conclusions(runs))
        if waived_neurons:
            doubts += findings.after_waived_neurons(runs)
        return Remainder(rest, evidence.shared_spikes, doubts)

    found = [*findings.faults(runs), *findings.conclusions(runs), *findings.warnings(runs)]
    summary = _summary(evidence, is_proven=not any(finding.status.red for finding in found))
    return Measurement(summary, evidence, found, overflow.artifacts, remainder=remainder)


def _described(runs: Comparison, history: History) -> DifferingNeuron:
    step = history.first_sensitive_step
    return DifferingNeuron(
        neuron=runs.graph.edges.target_name(history.neuron),
        fires_in="events" if runs.fires_in_first(history.neuron) else "other_events",
        verdict=runs.verdict(history),
        order_sensitive_sums=history.sensitive_sums,
        first_order_sensitive_step=None if step is None else step + runs.delay,
        bound=None if step is None else finite(history.first_sensitive_bound),
        first_rounded_step=runs.audit.first_rounded.get(history.neuron) if runs.audit else None,
    )


def _first_outside(runs: Comparison) -> InputOutsideBound | None:
    if runs.audit is None or (wrong := runs.audit.first_outside) is None:
        return None
    neuron = runs.graph.edges.target_name(wrong.neuron)
    return InputOutsideBound(
        wrong.step, neuron, finite(wrong.observed), wrong.exact_sum, wrong.bound
    )


def _summary(evidence: DivergenceEvidence, is_proven: bool) -> str:
    if evidence.first_differing_step is None:
        summary = f"the same {counted(evidence.spikes, 'spike')} in both runs"
    else:
        names = listed((neuron.neuron for neuron in evidence.neurons[:3]), most=3)
        summary = (
            f"the runs part at step {evidence.first_differing_step}, in "
            f"{counted(evidence.differing_neurons, 'neuron')} "
            f"({names}{', …' if evidence.differing_neurons > 3 else ''})"
        )
        if is_proven:
            summary += ", explained by rounding"
    if evidence.input_steps_checked:
        summary += (
            f"; {counted(evidence.inputs_outside_bound, 'input')} outside the bound in "
            f"{counted(evidence.input_steps_checked, 'step')}"
        )
    return summary

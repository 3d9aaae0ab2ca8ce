"""Word how two runs differ. A fault is one neuron at one step, so that a waiver can name it."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from pytest_labgates.atomics.steps.comparison import ASSUMPTIONS, Comparison
from pytest_labgates.atomics.steps.parting import History, Parting
from pytest_labgates.atomics.steps.recorded_inputs import Audit, RecordedInputs, WrongInput
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted

NEURON_CODES = ("not_rounding", "may_be_rounding")


def faults(runs: Comparison) -> Iterator[Finding]:
    if runs.inputs and runs.audit and runs.audit.first_outside:
        yield _outside_bound(runs, runs.inputs, runs.audit, runs.audit.first_outside)
    if runs.parting is not None:
        unexplained = [h for h in runs.histories if runs.verdict(h) != "explained"]
        # The earliest order-sensitive sum leads a finding that stands for many neurons.
        unexplained.sort(key=lambda history: history.first_sensitive_step or 0)
        yield from list(_neuron(runs, runs.parting, history) for history in unexplained)


def conclusions(runs: Comparison) -> Iterator[Finding]:
    """Why runs that show no fault may still prove nothing."""
    graph, settings = runs.graph, runs.graph.settings
    paths = [graph.lab.root / (path or "") for path in (settings.events, settings.other_events)]
    if os.path.samefile(*paths):
        message = "is the same file as `events`. Give the spikes of a second run."
        yield _doubt("same_file", runs.other_name, message)
    if runs.parting is None and runs.shared_spikes == 0:
        message = "has no spike, and nor has `events`. Record runs in which some neurons fire."
        yield _doubt("empty", runs.other_name, message)
    if runs.parting is None or runs.inputs is None or runs.audit is None:
        return
    if runs.explains_a_neuron:
        yield from _ends_early(runs, runs.parting)
    name, audit, dtype = runs.inputs.file.name, runs.audit, settings.dtype
    if audit.steps < runs.steps_needed:
        message = (
            f"has {counted(audit.steps, 'step')}, and the runs part at step {runs.parting.step}. "
            f"Record at least {runs.steps_needed:,}, from step 0 on."
        )
        yield _doubt("short_recording", name, message)
    if audit.overflowing:
        message = f"has {counted(audit.overflowing, 'sum')} that can overflow {dtype}."
        yield _doubt("can_overflow", name, f"{message} Use a wider dtype.")
    elif audit.sums and not audit.zeros_would_fail:
        message = (
            "would be within the bound even if it were all zeros. Accumulate in a wider dtype."
        )
        yield _doubt("bound_too_wide", name, message)


def after_waived_neurons(runs: Comparison) -> Iterator[Finding]:
    """Only the first difference is judged, so a waiver for it must not cover the later ones."""
    if runs.parting is None or runs.explains_a_neuron or not runs.later_differences:
        return
    message = (
        f"differs in {counted(runs.later_differences, 'spike')} after step {runs.parting.step}, "
        "where nothing is judged. Correct the first difference, or waive `later_differences` too."
    )
    yield _doubt("later_differences", runs.other_name, message)


def warnings(runs: Comparison) -> Iterator[Finding]:
    """With the same spikes, `other_inputs` is checked as far as it goes."""
    if runs.parting is not None or runs.inputs is None or runs.shared_spikes == 0:
        return
    last_spike = int(runs.other.steps[-1])
    if runs.inputs.steps <= last_spike:
        message = (
            f"has {counted(runs.inputs.steps, 'step')}, and the spikes go on to step {last_spike}. "
            "Record the later inputs to have them checked too."
        )
        yield Finding.warning("partial_recording", runs.inputs.file.name, message)


def _ends_early(runs: Comparison, parting: Parting) -> Iterator[Finding]:
    """Rounding can cost a run its last spike. If it lacks more, it may have been cut short."""
    named = [(runs.graph.run_name, runs.graph.spikes), (runs.other_name, runs.other)]
    (short_name, short), (long_name, long) = sorted(named, key=lambda run: len(run[1].steps))
    missing = len(long.steps) - len(short.steps)
    goes_on = (short.steps > parting.step).any()
    has_own_spike = np.isin(parting.neurons, short.at(parting.step)).any()
    if missing > 1 and not goes_on and not has_own_spike:
        message = (
            f"ends where the runs part, at step {parting.step}, and {long_name} has "
            f"{missing:,} more spikes. Give two runs of the same length."
        )
        yield _doubt("ends_early", short_name, message)


def _doubt(code: str, where: str, message: str) -> Finding:
    return Finding(code, where, message, Status.INCONCLUSIVE, whole=True)


def _neuron(runs: Comparison, parting: Parting, history: History) -> Finding:
    graph, step = runs.graph, parting.step
    name = graph.edges.target_name(history.neuron)
    where = f"{runs.other_name} step {step} neuron {name}"
    firing, silent, silent_run = runs.other_name, graph.run_name, graph.spikes
    if runs.fires_in_first(history.neuron):
        firing, silent, silent_run = graph.run_name, runs.other_name, runs.other
    message = f"is the first difference: neuron {name} fires at step {step} only in {firing}. "
    if len(silent_run.steps) == 0 or silent_run.steps[-1] < step:
        message += f"{silent} has no spike from there on: check that both runs are as long. "
    if history.first_sensitive_step is None:
        message += (
            "No sum into it was order-sensitive until then, so summation order cannot explain "
            f"that. Look for a lost update, or another seed, input or model. {ASSUMPTIONS}"
        )
        return Finding("not_rounding", where, message, group=runs.other_name)
    sums = counted(history.sensitive_sums, "order-sensitive sum")
    message += (
        f"Rounding may explain that: it had {sums}, the earliest at step "
        f"{history.first_sensitive_step + runs.delay} with a bound of "
        f"{history.first_sensitive_bound:.2g}. {_what_to_record(runs)} {ASSUMPTIONS}"
    )
    return Finding("may_be_rounding", where, message, Status.INCONCLUSIVE, group=runs.other_name)


def _what_to_record(runs: Comparison) -> str:
    if runs.audit is None:
        return (
            "To settle it, record the second run's summed synaptic input at each step up to there, "
            "as steps × neurons, and give it as `other_inputs`."
        )
    if runs.audit.outside:
        return "Correct what `outside_bound` reports first."
    if runs.audit.steps < runs.steps_needed:
        return "`other_inputs` ends too early to settle it."
    return (
        "The second run got each of them exactly. Swap `events` and `other_events`, and give the "
        "first run's summed input as `other_inputs`."
    )


def _outside_bound(
    runs: Comparison, inputs: RecordedInputs, audit: Audit, first: WrongInput
) -> Finding:
    where, name = inputs.file.name, runs.graph.edges.target_name

    def spell() -> Iterator[str]:
        for step, neuron in inputs.wrong_inputs(audit.steps, runs.delay):
            yield f"{where} step {step} neuron {name(neuron)}"

    remedy = (
        "No order of summation explains that: look for a race, or a lost or doubled update. "
        "Check too that the file holds the synaptic input alone."
    )
    if (delay := _fitting_delay(runs, inputs, audit)) is not None:
        shift = counted(abs(delay - runs.delay), "step")
        remedy = f"Every input fits `delay: {delay}`. Set that, or shift the rows by {shift}."
    message = (
        f"has {counted(audit.outside, 'input')} outside the rounding bound. The first is at step "
        f"{first.step}: neuron {name(first.neuron)} got {first.observed:.9g}, where the exact sum "
        f"of {counted(first.terms, 'term')} is {first.exact_sum:.9g} ± {first.bound:.2g}. {remedy}"
    )
    return Finding("outside_bound", where, message, places=Places(audit.outside, spell))


def _fitting_delay(runs: Comparison, inputs: RecordedInputs, audit: Audit) -> int | None:
    """The usual slips: a delay that is off by one, or rows saved at the step of their spikes."""
    for delay in sorted({0, max(runs.delay - 1, 0), runs.delay + 1} - {runs.delay}):
        steps = audit.steps
        if runs.parting is not None:  # Later rows hold spikes that the runs do not share.
            steps = min(steps, runs.parting.step + delay)
        covers_the_fault = audit.first_outside is not None and audit.first_outside.step < steps
        if covers_the_fault and next(inputs.wrong_inputs(steps, delay), None) is None:
            return delay
    return None

"""The scan of every step, `atomics.budget`, the cure, and the `focus` detail."""

from fractions import Fraction

import numpy as np
import pytest

from pytest_labgates.atomics import FAMILY, check_bound, check_budget
from pytest_labgates.atomics.steps import deliveries, scan
from tests.atomics import oracle
from tests.atomics.reading import codes, places, reported


def events_of(spikes):
    rows = [f"{step},{neuron}" for step, neurons in spikes.items() for neuron in neurons]
    return "\n".join(["step,neuron_idx", *rows, ""])


@pytest.fixture
def run(opened, csr):
    """Five neurons that reach neuron 4: alone at step 1, two at 3, three at 5, all at 8."""

    def run(weights=(3, 7, 11, 9, 300), **keys):
        spikes = {8: range(5), 1: [4], 3: [0, 1], 5: [0, 1, 2], 9: [1, 2, 3]}
        subject = {"graph": csr(range(6), [4] * 5, weights), "events": events_of(spikes)}
        return opened(**subject | {"weight_scale": 0.275, "runs": 2} | keys)

    return run


def test_without_a_step_the_kernel_runs_on_the_worst(run):
    judged = check_bound(run())
    evidence = reported(judged, "bound")
    assert (judged.status, evidence["arrival_source_step"]) == ("pass", 8)
    assert (evidence["fanout_edges"], evidence["order_sensitive_targets"]) == (5, 1)
    found = evidence["scan"]
    assert (found["first_order_sensitive_step"], found["first_order_sensitive_target"]) == (5, "4")
    assert (found["steps_scanned"], found["order_sensitive_steps"]) == (5, 3)
    assert [row["step"] for row in found["worst_steps"]] == [8, 5, 9, 3]
    assert found["worst_steps"][0]["bound"] == evidence["max_bound"]
    assert "does not prove where a trajectory first diverged" in evidence["interpretation"]


def test_if_every_sum_is_exact_the_kernel_runs_on_the_most_contended_step(run):
    evidence = check_bound(run(weight_scale=1)).evidence
    assert (evidence.arrival_source_step, evidence.max_bound) == (8, 0)
    assert evidence.scan.first_order_sensitive_step is None
    assert scan.CURE not in evidence.notes


@pytest.mark.parametrize(
    ("step", "status"), [(5, "pass"), (3, "inconclusive"), (0, "inconclusive")]
)
def test_a_step_delivers_the_spikes_of_delay_steps_before(run, step, status):
    judged = check_bound(run(step=step, delay=2))
    assert (judged.status, judged.evidence.scan) == (status, None)
    assert judged.evidence.arrival_source_step == step - 2


@pytest.mark.parametrize("chunk_edges", [1, 40, 10**6])
@pytest.mark.parametrize("dtype", oracle.FORMATS)
def test_the_scan_gives_the_formula_at_every_step(opened, csr, monkeypatch, dtype, chunk_edges):
    monkeypatch.setattr(deliveries, "CHUNK_EDGES", chunk_edges)
    random = np.random.default_rng(0)
    indptr = np.append(0, random.integers(0, 6, 12).cumsum())
    indices, weights = (
        random.integers(0, 12, indptr[-1]),
        np.float32(random.normal(size=indptr[-1])),
    )
    spikes = {3 * step: random.permutation(12)[: random.integers(1, 12)] for step in range(20)}
    subject = {"graph": csr(indptr, indices, weights), "events": events_of(spikes)}
    steps = check_budget(opened(**subject, dtype=dtype, max_error=1)).artifacts["steps"]
    assert steps["step"].to_pylist() == list(spikes)
    for row in steps.to_pylist():
        arriving = {}
        for edge in (e for n in spikes[row["step"]] for e in range(indptr[n], indptr[n + 1])):
            term = oracle.nearest(Fraction(float(weights[edge])), dtype)
            arriving.setdefault(str(indices[edge]), []).append(term)
        bounds = {target: oracle.formula(terms, dtype) for target, terms in arriving.items()}
        assert row["bound"] == pytest.approx(max(bounds.values(), default=0), rel=1e-9, abs=0)
        assert row["bound"] == pytest.approx(bounds.get(row["target"], 0), rel=1e-9, abs=0)
        assert row["most_terms"] == max(map(len, arriving.values()), default=0)


def test_the_budget_allows_equality_and_no_more(run):
    largest = check_budget(run(max_error=1)).evidence.max_bound
    assert check_budget(run(max_error=largest)).findings == []
    judged = check_budget(run(max_error=largest * (1 - 1e-12)))
    assert (judged.status, places(judged)) == ("fail", [("over_budget", "events.csv")])
    assert "at 1 step, worst at step 8, target 4" in judged.findings[0].message
    assert reported(judged, "budget")["steps_over_budget"] == 1


def test_the_budget_covers_every_step_whichever_one_the_kernel_runs_on(run):
    assert check_budget(run(max_error=0, step=1, delay=0)).evidence.steps_over_budget == 4


def test_a_budget_on_features_names_the_worst(opened):
    values = np.array([[1, 0, 1], [1, 700.1, 0.1], [1, 0.3, 0.3], [1, 1, 1]])
    found = check_budget(opened(index=np.array([1, 1, 1, 0]), values=values, max_error=1)).evidence
    assert found.scan.worst_steps[0].target == "1[1]"
    assert found.max_bound == 512 * 2.0**-24
    assert found.scan.first_order_sensitive_target == "1[2]"


@pytest.mark.parametrize("keys", [{"weight_scale": 0}, {"events": events_of({})}])
def test_a_run_that_adds_nothing_proves_nothing(run, keys):
    judged = check_budget(run(max_error=1, **keys))
    assert (judged.status, codes(judged)) == ("inconclusive", ["empty"])
    assert reported(judged, "budget")["max_bound"] == 0
    assert check_bound(run(**keys)).status == "inconclusive"


def test_a_step_that_can_overflow_is_inconclusive_and_hides_no_other(run):
    subject = {"weights": (3, 7, 11, 9, 1e6), "dtype": "float16"}
    assert codes(check_budget(run(**subject, max_error=1))) == ["can_overflow"]
    assert codes(check_bound(run(**subject)))[-1] == "can_overflow"
    judged = check_budget(run(**subject, max_error=0))
    assert codes(judged) == ["can_overflow", "over_budget"]
    assert "first at step 1" in judged.findings[0].message
    assert "worst at step 5" in judged.findings[1].message
    assert reported(judged, "budget")["steps_that_can_overflow"] == 2


@pytest.mark.parametrize(
    ("keys", "curable"),
    [
        ({}, True),
        ({"weights": (3, 7, 11, 9, 0.5)}, False),
        ({"dtype": "bfloat16"}, False),
        ({"dtype": "bfloat16", "weights": (3, 7, 11, 9, 200)}, True),
    ],
)
def test_the_cure_is_offered_only_where_it_is_exact(run, keys, curable):
    evidence = check_bound(run(**keys)).evidence
    assert evidence.exact_with_integer_counts == (scan.CURE in evidence.notes) == curable
    assert (scan.CURE in check_budget(run(**keys, max_error=0)).findings[0].message) == curable


def test_with_a_step_the_cure_speaks_of_that_step(run):
    assert check_bound(run(dtype="bfloat16", step=5, delay=0)).evidence.exact_with_integer_counts


def test_focus_sums_in_edge_order_whatever_order_the_spikes_have(run):
    subject = {"events": events_of({0: [2, 1, 0]}), "step": 0, "delay": 0, "weight_scale": 1}
    recorded = np.float32([[0, 0, 0, 0, total] for total in (1, 0, 1)])
    graph = run(weights=(1, 1e8, -1e8, 0, 0), focus=[4, 0], recorded=recorded, **subject)
    evidence = check_bound(graph).evidence
    busy, idle = evidence.focus
    assert (busy.incoming_edge_ids, busy.same_target_writes) == ([2, 1, 0], 3)
    assert (busy.cpu_edge_order_float32_sum_mv, busy.cpu_float64_sum_mv) == (0, 1)
    assert (busy.observed_min_mv, busy.observed_max_mv) == (0, 1)
    assert (busy.observed_unique_values, idle.observed_unique_values) == ([0, 1], [0])
    assert (evidence.variable_target_examples, evidence.max_atomic_sum_range_mv) == ([4], 1)


def test_a_long_focus_is_capped_and_kept_whole_as_an_artifact(opened, csr):
    judged = check_bound(opened(graph=csr([0, 150], [0] * 150, [1] * 150), focus=[0], runs=1))
    assert len(judged.evidence.focus[0].incoming_edge_ids) == 100
    assert len(judged.artifacts["focus"][0].incoming_edge_ids) == 150


def test_a_lone_scatter_is_over_budget_with_no_talk_of_steps(opened):
    judged = check_budget(opened(index=np.zeros(2, int), values=np.array([1, 0.1]), max_error=1e-9))
    assert places(judged) == [("over_budget", "index.npy")]
    assert "step" not in judged.summary + judged.findings[0].message
    assert list(judged.findings[0].places) == ["index.npy target 0"]
    assert not list(FAMILY.charts("atomics.budget", reported(judged, "budget")))


def test_the_pictures_show_errors_and_steps_against_their_limits(run):
    lossy = check_bound(run(kernel="tests.atomics.kernels:loses_updates"))
    errors, steps = FAMILY.charts("atomics.bound", reported(lossy, "bound"))
    assert [(series.style, series.red) for series in errors.series] == [
        ("limit", False),
        ("dots", True),
    ]
    assert steps.series[0].x == [1, 3, 5, 8, 9]
    budget = reported(check_budget(run(max_error=1e-5)), "budget")
    ((_, limit, over),) = (plot.series for plot in FAMILY.charts("atomics.budget", budget))
    assert (limit.y, [y is not None for y in over.y]) == ([1e-5] * 2, [0, 0, 0, 1, 0])
    assert not list(
        FAMILY.charts("atomics.bound", reported(check_bound(run(weight_scale=1)), "bound"))
    )

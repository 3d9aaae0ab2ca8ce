"""The scan of every step, `atomics.budget`, and delays."""

from fractions import Fraction

import numpy as np
import pytest

from pytest_labgates.atomics import FAMILY, check_bound, check_budget
from pytest_labgates.atomics.steps import scan
from tests.atomics import oracle
from tests.atomics.reading import codes, places, refused, reported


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
    assert (judged.status, evidence["steps_judged"], evidence["edges"]) == ("pass", [8], 5)
    assert evidence["scan"]["steps_scanned"] == 5
    assert max(evidence["scan"]["profile"]["bounds"]) == evidence["max_bound"]


@pytest.mark.parametrize("keys", [{}, {"accumulate": "float64"}])
def test_the_kernel_runs_at_the_busiest_step_and_the_most_contended_too(opened, keys):
    rows = ["0,9,1000.1", "0,9,0.3", *(f"1,{post},0.5" for post in range(9)), *["2,3,0.5"] * 5]
    graph = "\n".join(["pre,post,weight", *rows])
    subject = {"graph": graph, "events": events_of({1: [0], 4: [1], 6: [2]}), "runs": 1, **keys}
    judged = check_bound(opened(**subject))
    assert (judged.findings, judged.evidence.steps_judged) == ([], [1, 4, 6])
    judged = check_bound(opened(**subject, kernel="tests.atomics.kernels:holds_eight_edges"))
    assert (judged.status, judged.evidence.spike_step) == ("fail", 4)
    assert "edge 10 never reaches target 8" in judged.findings[0].message


@pytest.mark.parametrize(
    ("step", "status"), [(5, "pass"), (3, "inconclusive"), (0, "inconclusive")]
)
def test_a_step_delivers_the_spikes_of_delay_steps_before(run, step, status):
    judged = check_bound(run(step=step, delay=2))
    assert (judged.status, judged.evidence.scan) == (status, None)
    assert judged.evidence.spike_step == step - 2


@pytest.mark.parametrize("form", ["steps", "seconds", "folder"])
def test_each_edge_arrives_after_its_own_delay(opened, csr, lab, form):
    """Neuron 0 reaches 3 twice. Only its slower edge meets those of 1 and 2."""
    delays = np.array([4, 1, 3, 2]) * (0.98e-4 if form == "seconds" else 1)
    edges = zip([0, 0, 1, 2], [100.1, 7, 200.2, 300.3], delays, strict=True)
    graph = "\n".join(["pre,post,weight,delay", *(f"{p},3,{w},{d}" for p, w, d in edges)])
    if form == "folder":
        graph = csr([0, 2, 3, 4, 4], [3] * 4, [100.1, 7, 200.2, 300.3])
        np.save(lab / "csr/csr-delays.npy", delays)
    subject = {"graph": graph, "events": events_of({10: [0], 11: [1], 12: [2]}), "dt_s": 1e-4}
    assert places(check_budget(opened(**subject, max_error=1e-6))) == [
        ("over_budget", "events.csv step 14 target 3")
    ]
    evidence = check_bound(opened(**subject, step=14, runs=1, focus=[3])).evidence
    assert (evidence.edges, evidence.focus[0].exact_sum) == (3, pytest.approx(600.6))


@pytest.mark.parametrize(
    ("delay", "code", "match"),
    [
        ("-1", "bad_value", "graph.csv:3"),
        ("1.5", "bad_value", "seconds below 1"),
        ("", "bad_value", "has no delay"),
        ("0.002", "bad_setting", "`dt_s`"),
    ],
)
def test_a_delay_that_cannot_be_placed_is_refused(opened, delay, code, match):
    with refused(code, match):
        opened(graph=f"pre,post,weight,delay\n0,1,1,0\n0,1,1,{delay}", events=events_of({0: [0]}))


@pytest.mark.parametrize(
    ("dtype", "chunk_edges"),
    [("float16", 1), ("bfloat16", 40), ("float32", 40), ("float64", 10**6)],
)
def test_the_scan_gives_the_formula_at_every_step(opened, csr, monkeypatch, dtype, chunk_edges):
    monkeypatch.setattr(scan, "CHUNK_EDGES", chunk_edges)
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
        assert row["collisions"] == row["terms"] - len(arriving)
        assert row["terms"] == sum(map(len, arriving.values()))


def test_the_budget_allows_equality_and_no_more(run):
    largest = check_budget(run(max_error=1)).evidence.max_bound
    assert check_budget(run(max_error=largest)).findings == []
    judged = check_budget(run(max_error=largest * (1 - 1e-12)))
    assert (judged.status, places(judged)) == (
        "fail",
        [("over_budget", "events.csv step 8 target 4")],
    )
    assert reported(judged, "budget")["steps_over_budget"] == 1


def test_the_budget_covers_every_step_whichever_one_the_kernel_runs_on(run):
    assert check_budget(run(max_error=0, step=1, delay=0)).evidence.steps_over_budget == 4


def test_a_budget_on_features_names_the_worst(opened):
    values = np.float32([[1, 0, 1], [1, 700.1, 0.1], [1, 0.3, 0.3], [1, 1, 1]])
    judged = check_budget(opened(index=np.array([1, 1, 1, 0]), values=values, max_error=0))
    assert [finding.where for finding in judged.findings] == [
        "index.npy target 1[1]",
        "index.npy target 1[2]",
    ]
    assert judged.evidence.max_bound == 512 * 2.0**-24


@pytest.mark.parametrize("keys", [{"weight_scale": 0}, {"events": events_of({})}])
def test_a_run_that_adds_nothing_proves_nothing(run, keys):
    judged = check_budget(run(max_error=1, **keys))
    assert (judged.status, codes(judged)) == ("inconclusive", ["empty"])
    assert reported(judged, "budget")["max_bound"] == 0
    assert check_bound(run(events=events_of({}))).status == "inconclusive"


def test_a_step_that_can_overflow_is_inconclusive_and_hides_no_other(run):
    subject = {"weights": (3, 7, 11, 9, 1e6), "dtype": "float16"}
    assert codes(check_budget(run(**subject, max_error=1))) == ["can_overflow"]
    assert codes(check_bound(run(**subject)))[-1] == "can_overflow"
    judged = check_budget(run(**subject, max_error=0))
    assert codes(judged) == ["can_overflow", "over_budget"]
    assert reported(judged, "budget")["steps_that_can_overflow"] == 2


def test_a_lone_scatter_is_over_budget_with_no_talk_of_steps(opened):
    judged = check_budget(
        opened(index=np.zeros(2, int), values=np.float32([1, 0.1]), max_error=1e-9)
    )
    assert places(judged) == [("over_budget", "index.npy target 0")]
    assert "step" not in judged.summary + judged.findings[0].message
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

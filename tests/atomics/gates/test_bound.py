"""`atomics.bound` on real torch kernels."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
import torch

from pytest_labgates.atomics import Settings, check_bound, check_budget
from pytest_labgates.atomics.runs import built_in
from pytest_labgates.atomics.runs.kernels import Launcher
from tests.atomics.reading import codes, places, refused, reported

RANDOM = np.random.default_rng(0)
SCATTER = {"index": RANDOM.integers(0, 30, 400), "values": RANDOM.normal(size=400), "runs": 3}
needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def own(name):
    return f"tests.atomics.kernels:{name}"


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@every_device
@pytest.mark.parametrize("kernel", ["scatter_add", "index_add", "index_put"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("shape", [(400,), (400, 16)])
def test_torchs_own_kernels_pass(opened, device, kernel, dtype, shape):
    values = np.random.default_rng(1).normal(size=shape)
    judged = check_bound(opened(**SCATTER | {"values": values}, kernel=kernel, dtype=dtype), device)
    assert (judged.status, judged.findings) == ("pass", [])
    evidence = reported(judged, "bound")
    assert (evidence["device"], evidence["device_name"] is None) == (device, device == "cpu")
    assert evidence["observed_max_error"] > 0
    notes = " ".join(evidence["notes"])
    assert ("CPU evidence" in notes) == (device == "cpu")
    assert ("wider type" in notes) == (device == "cpu" and dtype.endswith("16"))


@every_device
def test_a_kernel_that_loses_updates_fails(opened, device):
    judged = check_bound(opened(**SCATTER, kernel=own("loses_updates")), device)
    assert places(judged) == [
        (c, own("loses_updates")) for c in ("outside_bound", "count_mismatch")
    ]
    assert judged.evidence.targets_outside_bound == judged.evidence.targets_miscounted == 30
    errors = judged.artifacts["outside_bound"]["error"].to_pylist()
    assert errors == sorted(errors, reverse=True)


@pytest.mark.parametrize(("fault", "count"), [("drops", 2), ("doubles", 4)])
def test_weights_of_one_show_a_fault_that_hides_within_the_bound(opened, fault, count):
    subject = {"index": np.zeros(3, int), "values": np.array([1e8, -1e8, 1]), "runs": 1}
    sound = check_bound(opened(**subject))
    assert (sound.findings, sound.evidence.power.seen_by_count_alone) == ([], 1)
    lossy = check_bound(opened(**subject, kernel=own(f"{fault}_the_smallest_term")))
    assert (lossy.status, codes(lossy)) == ("fail", ["count_mismatch"])
    assert f"has 3 writes and ends at {count}" in lossy.findings[-1].message


@pytest.mark.parametrize(("count", "found"), [(256, []), (257, ["bound_too_wide"])])
def test_weights_of_one_cover_up_to_two_to_the_p_writes(opened, count, found):
    subject = {"index": np.zeros(count, int), "values": np.full(count, 0.3), "dtype": "bfloat16"}
    assert codes(check_bound(opened(**subject, runs=1))) == found


def test_only_the_given_order_feeds_the_spread(opened):
    evidence = check_bound(opened(**SCATTER | {"runs": 25})).evidence
    assert (evidence.observed_repetitions, evidence.shuffled.runs) == (25, 20)
    assert evidence.max_atomic_sum_range_mv == 0 < evidence.shuffled.max_range
    assert evidence.variable_target_examples == []
    assert evidence.shuffled.variable_targets > 10


def test_a_kernel_that_is_right_in_one_order_only_fails(opened):
    subject = SCATTER | {"index": np.sort(SCATTER["index"])}
    judged = check_bound(opened(**subject, kernel=own("needs_sorted_targets")))
    assert codes(judged) == ["outside_bound"]
    assert "(0 in the given order). In shuffled run" in judged.findings[0].message
    assert judged.evidence.shuffled.targets_outside_bound == 30


def test_a_kernel_that_does_not_add_in_place_is_told_so(opened):
    judged = check_bound(opened(**SCATTER, kernel=own("returns_a_copy")))
    assert "must add in place" in judged.findings[0].message


def test_a_kernel_cannot_spoil_its_next_run(opened):
    assert check_bound(opened(**SCATTER, kernel=own("clears_its_arguments"))).status == "pass"


@pytest.mark.usefixtures("one_thread")
def test_threads_are_raised_for_a_kernel_and_restored(opened):
    assert check_bound(opened(**SCATTER, kernel=own("insists_on_threads"))).status == "pass"
    with pytest.raises(RuntimeError, match="the lab's kernel"):
        check_bound(opened(**SCATTER, kernel=own("raises")))
    assert torch.get_num_threads() == 1


@pytest.mark.usefixtures("one_thread")
def test_index_put_is_given_what_it_needs_to_add_atomically(opened):
    calls = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.index_put_:
                halves = [int(half.count_nonzero()) for half in args[2].chunk(2)]
                calls.append((torch.get_num_threads(), args[2].numel() >= 32_768, halves))
            return function(*args, **kwargs or {})

    with Watch():
        judged = check_bound(opened(**SCATTER, kernel="index_put"))
    assert calls == [(built_in.ATOMIC_THREADS, True, [200, 200])] * 9
    assert "atomically" in judged.evidence.notes[1]


def test_memory_does_not_grow_with_the_runs(opened):
    def peak(runs):
        graph = opened(index=np.array([0, 0, 50_000]), values=np.ones(3), runs=runs)
        tracemalloc.start()
        check_bound(graph)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(60) < 1.2 * peak(2)


WEIGHTS = RANDOM.uniform(0.5, 1, 400)
REDUCTIONS = {
    "weights": {"weights": WEIGHTS},
    "mean": {"reduce": "mean"},
    "accumulate": {"dtype": "bfloat16", "accumulate": "float32"},
    "all": {"weights": WEIGHTS, "reduce": "mean", "dtype": "float16", "accumulate": "float64"},
}


@every_device
@pytest.mark.parametrize("kernel", ["scatter_add", "index_add", "index_put"])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_each_reduction_is_a_setting(opened, device, kernel, name):
    values = np.random.default_rng(1).normal(size=(400, 2, 3))
    graph = opened(**SCATTER | {"values": values}, **REDUCTIONS[name], kernel=kernel, max_error=1)
    judged = check_bound(graph, device)
    assert (judged.status, reported(judged, "bound")["targets"]) == ("pass", 180)
    assert check_budget(graph).evidence.max_bound == pytest.approx(judged.evidence.max_bound, 0.1)


def test_an_own_kernel_gets_the_weights_in_the_order_of_its_edges(opened):
    subject = SCATTER | {"weights": WEIGHTS}
    assert check_bound(opened(**subject, kernel=own("weighs"))).status == "pass"
    assert codes(check_bound(opened(**subject, kernel=own("forgets_weights")))) == ["outside_bound"]


@pytest.mark.parametrize("kernel", [*built_in.ADDERS, own("weighs")])
@pytest.mark.parametrize("order", [None, np.arange(400)[::-1].copy()])
def test_every_argument_is_put_on_the_gates_device(opened, kernel, order):
    """torch refuses to mix most devices, and the mode below sees the mixtures that it allows."""
    graph = opened(**SCATTER, **REDUCTIONS["all"], kernel=kernel)
    scatter = graph.scatter(SCATTER["index"], SCATTER["values"], 30)
    launcher, devices = Launcher(graph.lab, graph.settings, scatter, "meta"), set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            devices.update(arg.device.type for arg in args if torch.is_tensor(arg))
            return function(*args, **kwargs or {})

    with Watch():
        out = launcher.launch(order, on_ones=True)
    assert (devices, out.device.type, out.dtype) == ({"meta"}, "meta", torch.float16)


@pytest.mark.parametrize("kernel", ["needs_sorted_targets", "checks_that_it_is_sorted"])
def test_a_kernel_that_needs_a_sorted_index_passes_without_shuffles(opened, kernel):
    subject = SCATTER | {"index": np.sort(SCATTER["index"]), "kernel": own(kernel)}
    judged = check_bound(opened(**subject, shuffle=False))
    assert (judged.status, judged.evidence.shuffled) == ("pass", None)


def test_a_kernel_that_refuses_a_shuffled_index_is_told_of_the_setting(opened):
    subject = SCATTER | {"index": np.sort(SCATTER["index"])}
    with refused("needs_order", "shuffle: false"):
        check_bound(opened(**subject, kernel=own("checks_that_it_is_sorted")))


@pytest.mark.parametrize(
    ("kernel", "sort", "cause"),
    [
        ("needs_sorted_targets", np.sort, "given_order"),
        ("needs_sorted_targets", np.copy, "sorted_index"),
        ("averages", np.copy, "mean"),
        ("loses_updates", np.copy, None),
    ],
)
def test_a_kernel_is_blamed_for_a_race_only_if_nothing_else_fits(opened, kernel, sort, cause):
    judged = check_bound(opened(**SCATTER | {"index": sort(SCATTER["index"])}, kernel=own(kernel)))
    assert (judged.status, judged.evidence.likely_cause) == ("fail", cause)
    said = " ".join(finding.message for finding in judged.findings)
    assert ("race" in said) == ("atomic add" in said) == (cause is None)


def test_a_kernel_whose_order_changes_fails_only_if_it_must_be_deterministic(opened):
    subject = SCATTER | {"kernel": own("adds_in_any_order")}
    assert check_bound(opened(**subject)).status == "pass"
    assert codes(check_bound(opened(**subject, require_deterministic=True))) == ["nondeterministic"]
    steady = check_bound(opened(**SCATTER, require_deterministic=True))
    assert (steady.findings, "identical in 3 runs" in steady.summary) == ([], True)


@every_device
@pytest.mark.parametrize("kernel", ["scatter_add", "index_put"])
@pytest.mark.parametrize("deterministic", [False, True])
def test_the_evidence_says_whether_atomics_were_used(opened, device, kernel, deterministic):
    torch.use_deterministic_algorithms(deterministic)
    try:
        evidence = check_bound(opened(**SCATTER, kernel=kernel), device).evidence
    finally:
        torch.use_deterministic_algorithms(False)
    is_atomic = (kernel, device) in (("index_put", "cpu"), ("scatter_add", "cuda"))
    assert evidence.uses_atomics == (is_atomic and not deterministic)
    assert evidence.deterministic_algorithms == deterministic
    assert ("use_deterministic_algorithms" in " ".join(evidence.notes)) == deterministic


def test_on_cuda_index_put_is_said_to_sort():
    settings = Settings(index="i", values="v", kernel="index_put")
    assert built_in.uses_atomics(settings, "cuda", deterministic=False) is False
    assert "sorts" in next(built_in.caveats(settings, "cuda", deterministic=False))


@pytest.mark.slow
def test_a_kernel_that_ends_its_process_costs_one_result(lab, run_gates, csr):
    (lab / "exits.py").write_text("import os\ndef kernel(*_): os._exit(0)\n")
    subject = {"graph": csr(), "runs": 1, "devices": ["cpu"]}
    run = run_gates({"atomics": {"a": subject | {"kernel": "exits:kernel"}, "b": subject}})
    assert {r: s for r, s in run.statuses.items() if s != "pass"} == {"atomics.bound[a]": "error"}


def test_a_kernel_that_takes_other_arguments_is_told_its_form(opened, lab):
    (lab / "unweighted.py").write_text("def add(out, index, values): ...")
    scatter = {"index": np.zeros(3, int), "values": np.ones(3), "weights": np.ones(3)}
    with refused("bad_kernel", r"kernel\(out, index, values, weights\)"):
        check_bound(opened(**scatter, kernel="unweighted:add"))


def test_a_pass_on_a_guessed_kernel_says_which_one_ran(opened, csr):
    graph = opened(graph=csr(), runs=2)
    assert codes(check_bound(graph)) == []
    guessing = dataclasses.replace(graph.lab, guessed=frozenset({"kernel"}))
    judged = check_bound(dataclasses.replace(graph, lab=guessing))
    assert (judged.status, codes(judged)) == ("pass", ["guessed_kernel"])

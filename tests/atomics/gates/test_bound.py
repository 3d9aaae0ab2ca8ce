"""`atomics.bound` on real torch kernels."""

import re
import tracemalloc

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pytest_labgates.atomics import check_bound, check_budget, switches
from pytest_labgates.atomics.runs import kernels
from tests.atomics.reading import codes, refused, reported

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.normal(size=400).astype("f4")
SCATTER = {"index": RANDOM.integers(0, 30, 400), "values": VALUES, "runs": 3}
every_dtype = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])


def own(name):
    return f"tests.atomics.kernels:{name}"


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("kernel", ["scatter_add", "index_add", "index_put"])
@every_dtype
def test_torchs_own_kernels_pass(opened, kernel, dtype):
    values = np.random.default_rng(1).normal(size=(400, 16))
    judged = check_bound(opened(**SCATTER | {"values": values}, kernel=kernel, dtype=dtype))
    assert (judged.status, judged.findings) == ("pass", [])
    assert reported(judged, "bound")["observed_max_error"] > 0


def test_a_kernel_that_loses_updates_fails_once_at_each_target(opened):
    judged = check_bound(opened(**SCATTER, kernel=own("loses_updates")))
    assert (codes(judged), len(judged.findings)) == (["outside_bound"], 30)
    assert judged.evidence.targets_outside_bound == judged.evidence.targets_miscounted == 30
    errors = judged.artifacts["outside_bound"]["error"].to_pylist()
    assert errors == sorted(errors, reverse=True)


@pytest.mark.parametrize(
    ("dtype", "reduce"),
    [
        ("bfloat16", "sum"),
        ("bfloat16", "mean"),
        ("float16", "mean"),
        ("float32", "sum"),
        ("float64", "mean"),
    ],
)
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("none", None),
        ("lost", "edge 417 never reaches target 1"),
        ("repeated", "edge 417 is added twice to target 1"),
        ("stale", "edge (417 never reaches|415 is added twice to) target 1"),
        ("swapped", "edge (416 never reaches|417 reaches) target 0"),
        ("misplaced", "edge 417 reaches target 0, which is not its own"),
    ],
)
def test_a_probe_names_the_edge_of_a_fault_that_the_values_hide(opened, dtype, reduce, fault, said):
    values = np.where(np.isin(np.arange(600), [415, 416, 417]), 0, 0.01)
    subject = {"index": np.arange(600) % 2, "values": values, "shuffle": False, "runs": 1}
    kernel = own(f"FAULTY.{fault}_{reduce}")
    judged = check_bound(opened(**subject, kernel=kernel, dtype=dtype, reduce=reduce))
    assert (judged.status, codes(judged)) == (
        ("fail", ["count_mismatch"]) if said else ("pass", [])
    )
    assert said is None or re.search(said, judged.findings[0].message)


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_every_edge_of_an_extreme_is_probed(opened, reduce):
    assert check_bound(opened(**SCATTER, reduce=reduce)).status == "pass"
    subject = {"index": np.arange(500) % 50, "values": np.zeros(500), "reduce": reduce, "runs": 1}
    judged = check_bound(opened(**subject, kernel=own(f"FAULTY.lost_a{reduce}"), shuffle=False))
    assert "edge 417 never reaches target 17" in judged.findings[0].message


@pytest.mark.parametrize(("reduce", "sign"), [("max", 1), ("min", -1)])
def test_an_extreme_that_starts_at_zero_fails_if_a_value_can_lose_to_that(opened, reduce, sign):
    subject = SCATTER | {"reduce": reduce, "kernel": own(f"{reduce}_from_zero"), "runs": 1}
    judged = check_bound(opened(**subject | {"values": sign * (VALUES + 1)}))
    assert (judged.status, codes(judged)) == ("fail", ["count_mismatch"])
    assert "`include_self=False`" in judged.findings[0].message
    assert check_bound(opened(**subject | {"values": sign * VALUES.clip(0)})).status == "pass"


def test_a_kernel_may_leave_the_maximum_of_nothing_infinite(opened):
    subject = SCATTER | {"index": SCATTER["index"] * 2, "reduce": "max"}
    assert check_bound(opened(**subject, kernel=own("largest_from_minus_infinity"))).findings == []


@pytest.mark.parametrize("mark", [-1, 30, 7])
def test_a_kernel_gets_the_marks_of_dropped_tokens_and_must_heed_them(opened, mark):
    index, values = SCATTER["index"].copy(), VALUES.copy()
    index[::9], values[::9] = mark, np.nan
    subject = {"index": index, "values": values, "ignore_index": mark, "runs": 1, "max_error": 1}
    assert check_bound(opened(**subject, reduce="mean")).status == "pass"
    assert check_budget(opened(**subject)).status == "pass"
    judged = check_bound(opened(**subject, kernel=own("clamps_its_index")))
    assert (judged.status, "which is not its own" in judged.findings[0].message) == ("fail", True)


def test_a_target_with_more_edges_than_the_probes_cover_is_inconclusive(opened, monkeypatch):
    monkeypatch.setattr(kernels, "MOST_ROUNDS", 2)
    for count, found in ((64, []), (65, ["bound_too_wide"])):
        subject = {"index": np.zeros(count, int), "values": np.full(count, 0.3), "runs": 1}
        assert codes(check_bound(opened(**subject, dtype="bfloat16"))) == found


@every_dtype
def test_a_kernel_runs_in_the_type_of_its_file(opened, lab, dtype):
    save_file({"values": torch.tensor(VALUES).to(getattr(torch, dtype))}, lab / "v.safetensors")
    subject = SCATTER | {"values": "v.safetensors"}
    assert check_bound(opened(**subject)).evidence.dtype == dtype
    assert check_bound(opened(**subject, dtype="float32")).evidence.dtype == "float32"


def test_reductions_in_half_precision_are_off_while_a_kernel_runs(opened):
    assert check_bound(opened(**SCATTER, kernel=own("insists_on_full_reductions"))).status == "pass"
    assert torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction


def test_a_kernel_that_is_right_in_one_order_only_fails(opened):
    subject = SCATTER | {"index": np.sort(SCATTER["index"])}
    judged = check_bound(opened(**subject, kernel=own("needs_sorted_targets")))
    assert (codes(judged), judged.evidence.varying_targets) == (["outside_bound"], 0)
    assert "in shuffled run" in judged.findings[0].message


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
    assert calls == [(switches.RACING_THREADS, True, [200, 200])] * 9
    assert judged.evidence.switches["threads"] == switches.RACING_THREADS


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
    assert peak(30) < 1.3 * peak(2)


WEIGHTS = RANDOM.uniform(0.5, 1, 400)
REDUCTIONS = {
    "weights": {"weights": WEIGHTS},
    "mean": {"reduce": "mean"},
    "accumulate": {"dtype": "bfloat16", "accumulate": "float32"},
    "all": {"weights": WEIGHTS, "reduce": "mean", "dtype": "float16", "accumulate": "float64"},
}


@pytest.mark.parametrize("kernel", ["scatter_add", "index_add", "index_put"])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_each_reduction_is_a_setting(opened, kernel, name):
    values = np.random.default_rng(1).normal(size=(400, 2, 3))
    graph = opened(**SCATTER | {"values": values}, **REDUCTIONS[name], kernel=kernel, max_error=1)
    judged = check_bound(graph)
    assert (judged.status, reported(judged, "bound")["targets"]) == ("pass", 180)
    assert check_budget(graph).evidence.max_bound == pytest.approx(judged.evidence.max_bound, 0.1)


def test_an_own_kernel_gets_the_weights_in_the_order_of_its_edges(opened):
    subject = SCATTER | {"weights": WEIGHTS}
    assert check_bound(opened(**subject, kernel=own("weighs"))).status == "pass"
    assert codes(check_bound(opened(**subject, kernel=own("forgets_weights")))) == ["outside_bound"]


@pytest.mark.parametrize("kernel", ["needs_sorted_targets", "checks_that_it_is_sorted"])
def test_a_kernel_that_needs_a_sorted_index_passes_without_shuffles(opened, kernel):
    subject = SCATTER | {"index": np.sort(SCATTER["index"]), "kernel": own(kernel)}
    judged = check_bound(opened(**subject, shuffle=False))
    assert judged.status == "pass"


def test_a_kernel_that_refuses_a_shuffled_index_is_told_of_the_setting(opened):
    subject = SCATTER | {"index": np.sort(SCATTER["index"])}
    with refused("bad_code", "shuffle: false"):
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
    assert ("atomic operation" in said) == (cause is None)


@pytest.mark.parametrize(
    "keys",
    [{}, {"values": np.ones(400, "f4")}, {"dtype": "bfloat16", "accumulate": "float32"}],
    ids=["normal", "ones", "a narrow store"],
)
def test_a_kernel_whose_order_changes_fails_only_if_it_must_be_deterministic(opened, keys):
    subject = SCATTER | keys | {"kernel": own("adds_in_any_order")}
    assert check_bound(opened(**subject)).status == "pass"
    assert codes(check_bound(opened(**subject, require_deterministic=True))) == ["nondeterministic"]
    steady = check_bound(opened(**SCATTER, require_deterministic=True))
    assert (steady.findings, "identical in 3 runs" in steady.summary) == ([], True)


def test_a_kernel_that_takes_other_arguments_is_told_its_form(opened, lab):
    (lab / "unweighted.py").write_text("def add(out, index, values): ...")
    scatter = {"index": np.zeros(3, int), "values": np.ones(3), "weights": np.ones(3)}
    with refused("bad_code", r"kernel\(out, index, values, weights\)"):
        check_bound(opened(**scatter, kernel="unweighted:add"))

"""`atomics.bound` on real torch kernels."""

import tracemalloc

import numpy as np
import pytest
import torch

from pytest_labgates.atomics import check_bound
from pytest_labgates.atomics.runs import built_in
from tests.atomics.reading import codes, places, reported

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

"""Gates share the cores and the cards. The cards are pretended, by a module in torch's place."""

import contextlib
import json
import os
import textwrap
import time

import pytest

from pytest_labgates.core.processes import cards
from pytest_labgates.core.processes.cores import Cores
from pytest_labgates.core.processes.executors import open_executor, usable_cores
from tests.plugin.conftest import GOOD

TORCH_2_4 = """
    import os, types

    class cuda:
        current = None
        def is_available(): return True
        def device_count(): return len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
        def get_device_properties(index): return types.SimpleNamespace(name="Pretended")
        def set_device(index): cuda.current = index
        def init(): pass
        def empty_cache(): pass
    """
WORK = """
    import json, os, time

    def busy(seconds):
        start = time.time()
        time.sleep(seconds)
        card = os.environ.get("CUDA_VISIBLE_DEVICES")
        with open("spans", "a") as file:
            print(json.dumps([start, time.time(), os.getpid(), card]), file=file)

    def on_the_card(lab):
        busy(1.5)
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]
    """


def most_at_once(spans):
    return max(sum(start <= at < end for start, end, *_ in spans) for at, *_ in spans)


def spans_of(project):
    return list(map(json.loads, (project.pytester.path / "spans").read_text().splitlines()))


@pytest.mark.slow
def test_gpu_gates_take_any_free_card_in_a_child_of_their_own(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("TMPDIR", str(project.pytester.mkdir("locks")))
    (project.lab / "torch.py").write_text(textwrap.dedent(TORCH_2_4))
    (project.lab / "work.py").write_text(textwrap.dedent(WORK))
    gate = """
        import torch, work
        from pytest_labgates.plugin.trial import trial_of

        @pytest.mark.gate("reports.own_cuda")
        def test_own(request):
            child, seen = trial_of(request).lab.apart(work.on_the_card)
            assert seen == ["3", "5"][torch.cuda.current]
        """
    project.configure(dict.fromkeys("abcdef", GOOD), own_gates=gate)
    run = project.run_apart("-n", "3", "-m", "gpu")
    assert (run.exit_code, run.report["environment"]["device"]) == (0, "cuda (Pretended)")
    assert "waiting for one of 2 GPUs" in run.output
    spans = spans_of(project)
    assert len({pid for _, _, pid, _ in spans}) == 6
    assert [most_at_once([span for span in spans if span[3] == card]) for card in "35"] == [1, 1]


def test_runs_that_number_a_card_differently_still_take_turns(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    here, there = cards.Card(0, "0", "GPU-a", "A"), cards.Card(1, "7", "GPU-a", "A")
    with contextlib.ExitStack() as first:
        first.enter_context(cards.any_free([here], pytest.fail))
        waits = []
        with cards.any_free([there], lambda: waits.append(first.close())) as card:
            assert (card, len(waits)) == (there, 1)


def test_a_gate_that_crashed_lets_go_of_its_model(project):
    gates = """
        import weakref
        models = weakref.WeakSet()

        class Model: pass

        @pytest.fixture
        def freed_with_the_gate():
            yield
            assert not models

        @pytest.mark.gate("reports.crashes")
        def test_crashes(freed_with_the_gate):
            models.add(model := Model())
            raise RuntimeError("CUDA out of memory.")
        """
    project.configure(own_gates=gates)
    assert project.run().codes("reports.crashes[good]") == {"out_of_memory"}


@pytest.mark.slow
def test_workers_together_keep_no_more_processes_busy_than_there_are_cores(project):
    (project.lab / "work.py").write_text(textwrap.dedent(WORK))
    gate = """
        import work

        @pytest.mark.gate("reports.heavy")
        def test_heavy(executor): list(executor.map(work.busy, [0.1] * 10))
        """
    project.configure(dict.fromkeys("abcd", GOOD), own_gates=gate)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    try:
        cores = usable_cores()
        run = project.run_apart("-n", "4", "-k", "reports.heavy")
    finally:
        os.sched_setaffinity(0, allowed)
    # A gate that started alone finishes the chunks that it has in hand.
    assert (run.exit_code, most_at_once(spans_of(project)) < 2 * cores) == (0, True)


@pytest.mark.parametrize(
    ("heavy", "light", "shares"),
    [(1, 0, [8]), (1, 3, [5]), (3, 0, [3, 3, 2]), (2, 1, [4, 3]), (2, 9, [1, 1])],
)
def test_heavy_gates_divide_the_cores_that_light_ones_leave(
    tmp_path, monkeypatch, heavy, light, shares
):
    cores = Cores(tmp_path, 8)
    with contextlib.ExitStack() as running:
        for worker in range(heavy + light):
            monkeypatch.setattr(os, "getpid", lambda worker=worker: worker)
            gate = cores.heavy_gate(pytest.fail) if worker < heavy else cores.light_gate()
            running.enter_context(gate)
        for worker, share in enumerate(shares):
            monkeypatch.setattr(os, "getpid", lambda worker=worker: worker)
            assert cores.share() == share
    assert cores.share() == 8


def test_a_pool_follows_its_share():
    share = [1]
    with open_executor(3, share=lambda: share[0]) as pool:
        one = {pool.submit(os.getpid) for _ in range(6)}
        assert len({future.result() for future in one}) == 1
        share[0] = 3
        time.sleep(0.2)
        assert len(set(pool.map(pid_after, [0.3] * 3))) == 3


def pid_after(seconds):
    time.sleep(seconds)
    return os.getpid()

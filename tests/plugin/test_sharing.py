"""Gates share the cores and the cards. The cards are pretended, by a module in torch's place."""

import contextlib
import json
import os
import textwrap
import threading
import time

import pytest

from pytest_labgates.core.processes import cards
from pytest_labgates.core.processes.cores import Cores
from pytest_labgates.core.processes.executors import open_executor, usable_cores
from pytest_labgates.core.processes.sandbox import Sandbox
from tests.plugin.conftest import GOOD

TORCH_2_4 = """
    import os, types

    version = types.SimpleNamespace(hip=os.environ.get("PRETENDED_HIP"))

    class cuda:
        started = False
        def is_available(): return True
        def init(): cuda.started = True
        def device_count(): return 2 if cuda.started else 7
        def get_device_properties(index): return types.SimpleNamespace(name="Pretended")
    """
WORK = """
    import json, os, time

    def busy(seconds):
        start = time.time()
        time.sleep(seconds)
        card = os.environ.get("CUDA_VISIBLE_DEVICES")
        with open("spans", "a") as file:
            print(json.dumps([start, time.time(), os.getpid(), card]), file=file)
    """


def most_at_once(spans):
    return max(sum(start <= at < end for start, end, *_ in spans) for at, *_ in spans)


def spans_of(project):
    return list(map(json.loads, (project.pytester.path / "spans").read_text().splitlines()))


@pytest.mark.slow
def test_gpu_gates_take_any_free_card_in_a_child_of_their_own(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("TMPDIR", str(project.pytester.mkdir("locks")))
    monkeypatch.setenv("PYTHONPATH", str(project.lab))
    (project.lab / "torch.py").write_text(textwrap.dedent(TORCH_2_4))
    (project.lab / "work.py").write_text(textwrap.dedent(WORK))
    gate = """
        import work

        @pytest.mark.gate("reports.own_cuda")
        def test_own(): work.busy(1)
        """
    project.configure(dict.fromkeys("abcd", GOOD), own_gates=gate)
    run = project.run_apart("-n", "3", "-m", "gpu")
    assert (run.exit_code, run.report["environment"]["device"]) == (0, "cuda (Pretended)")
    spans = spans_of(project)
    assert len({pid for _, _, pid, _ in spans}) == 4
    assert [most_at_once([span for span in spans if span[3] == card]) for card in "35"] == [1, 1]


def test_runs_that_number_a_card_differently_still_take_turns(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    here, there = (cards.Card("A", "GPU-a", {"CUDA_VISIBLE_DEVICES": n}) for n in "07")
    with contextlib.ExitStack() as first:
        first.enter_context(cards.any_free([here], pytest.fail))
        waits = []
        with cards.any_free([there], lambda: waits.append(first.close())) as card:
            assert (card, len(waits)) == (there, 1)


def test_a_rocm_card_is_chosen_by_its_own_variable(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text(textwrap.dedent(TORCH_2_4))
    monkeypatch.syspath_prepend(tmp_path)
    variables = {"PRETENDED_HIP": "6", "HIP_VISIBLE_DEVICES": "4,6", "CUDA_VISIBLE_DEVICES": "0"}
    with contextlib.closing(Sandbox(os.environ | variables)) as child:
        seen = child.call(cards.visible)
    assert [card.variables["HIP_VISIBLE_DEVICES"] for card in seen] == ["4", "6"]


def test_a_gate_that_times_code_runs_alone(tmp_path):
    cores, events = Cores(tmp_path, 8), []

    def timed():
        with cores.turn(alone=True):
            events.append("timed")

    with cores.turn(alone=False), cores.turn(alone=False):
        (thread := threading.Thread(target=timed)).start()
        thread.join(0.2)
        events.append("others ended")
    thread.join()
    assert events == ["others ended", "timed"]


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
def test_heavy_gates_divide_the_cores_that_light_ones_leave(tmp_path, heavy, light, shares):
    workers = [Cores(tmp_path, 8, holder=f"{number:02}") for number in range(heavy + light)]
    with contextlib.ExitStack() as running:
        for number, cores in enumerate(workers):
            gate = cores.heavy_gate(pytest.fail) if number < heavy else cores.light_gate()
            running.enter_context(gate)
        assert [cores.share() for cores in workers[:heavy]] == shares
    assert workers[0].share() == 8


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

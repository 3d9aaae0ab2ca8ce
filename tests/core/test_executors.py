import contextlib
import ctypes
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pytest_labgates.core.processes import executors
from pytest_labgates.core.processes.executors import in_order, isolated, open_executor
from pytest_labgates.core.processes.sandbox import ProcessLostError, pulse
from pytest_labgates.core.results import InputError


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def dask_cluster(folder, workers):
    """A real scheduler and workers, all bound to loopback. Yields the address and processes."""
    contact = folder / "scheduler.json"
    shared = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    shared.append(f"--scheduler-file={contact}")
    worker = ["distributed.cli.dask_worker", "--no-nanny", "--nthreads=1"]
    commands = [["distributed.cli.dask_scheduler", "--port=0"], *[worker] * workers]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", *command, *shared],
            env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)},
            stderr=subprocess.DEVNULL,
        )
        for command in commands
    ]
    try:
        eventually(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        yield json.loads(contact.read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


class OnlyHere:
    """Unpickles in this process alone, as a function of a gate file does."""

    def __call__(self):
        pass

    def __reduce__(self):
        return importlib.import_module, ("only_here",)


def misbehave(action):
    pulse(7, action == "stall", 0.3)
    if action == "crash":
        ctypes.string_at(0)
    if action == "kill":
        os.kill(os.getpid(), 9)
    time.sleep(600)


def keep_pulsing():
    for _ in range(40):
        pulse(0, False, 1.0)
        time.sleep(0.04)
    return "done"


def raise_unpicklable():
    raise ValueError(threading.Lock())


@pytest.fixture(scope="module")
def pool():
    with open_executor(1) as executor:
        yield executor


def test_work_runs_in_another_process(pool):
    assert pool.submit(os.getpid).result() != os.getpid()
    assert list(pool.map(pow, [2, 3], [3, 2])) == [8, 9]


def forks_and_waits(answer):
    if os.fork() == 0:
        return "of the fork"
    os.wait()
    return answer


def test_a_fork_does_not_answer_for_its_parent(pool):
    assert [pool.submit(forks_and_waits, n).result() for n in (1, 2)] == [1, 2]


def test_errors_come_back(pool):
    with pytest.raises(ZeroDivisionError):
        pool.submit(divmod, 1, 0).result()
    with pytest.raises(RuntimeError, match="ValueError"):
        pool.submit(raise_unpicklable).result()


@pytest.mark.parametrize("action", ["crash", "kill", "stall"])
def test_a_lost_process_says_how_and_where_and_is_replaced(pool, action):
    lost = pool.submit(misbehave, action).exception()
    assert isinstance(lost, ProcessLostError)
    assert (lost.item, lost.crashed, lost.stalled) == (7, action == "crash", action == "stall")
    assert (lost.reading, lost.finding.code) == (action == "stall", "crash")
    assert pool.submit(abs, -1).result() == 1


def test_slow_work_that_pulses_is_no_hang(pool):
    assert pool.submit(keep_pulsing).result() == "done"


def test_an_earlier_pulse_blames_nothing_on_later_work(pool):
    pool.submit(pulse, 7, False, 0.1).result()
    assert pool.submit(time.sleep, 0.4).exception() is None
    assert pool.submit(os._exit, 3).exception().item is None


def test_results_come_in_order_with_few_in_flight():
    taken = []

    def items():
        for item in range(100):
            taken.append(item)
            yield item

    def negated(item):
        time.sleep(0.1 if item == 0 else 0)
        return -item

    with open_executor(2) as executor:
        results = in_order(executor, negated, items(), known={1: "known"}.get)
        assert (next(results), len(taken) <= 8) == ((0, 0), True)
        assert list(results) == [(1, "known"), *((item, -item) for item in range(2, 100))]


def test_any_executor_can_supervise():
    with ThreadPoolExecutor(1) as threads:
        ((_, process),) = in_order(threads, isolated, [os.getpid])
    assert process != os.getpid()


def test_leaving_abandons_running_work():
    with open_executor(1) as executor:
        worker = psutil.Process(executor.submit(os.getpid).result())
        running, waiting = (executor.submit(time.sleep, 600) for _ in range(2))
        eventually(running.running)
    assert (is_gone(worker), running.done(), waiting.cancelled()) == (True, True, True)


def test_a_cluster_that_cannot_work_is_a_clear_error(tmp_path, monkeypatch, caplog):
    pytest.importorskip("distributed")
    monkeypatch.setattr(executors, "NO_WORKERS_S", 0)
    with dask_cluster(tmp_path, workers=0) as (address, (scheduler,)):
        with open_executor(1, address) as cluster:
            with pytest.raises(InputError, match="has had no worker"):
                list(in_order(cluster, abs, [1]))
            monkeypatch.setitem(sys.modules, "only_here", OnlyHere)
            with pytest.raises(InputError, match="cannot import the function"):
                cluster.submit(OnlyHere()).result(60)
            monkeypatch.setattr(executors, "NO_WORKERS_S", 600)
            monkeypatch.setattr(executors, "CONNECT_S", 0.5)
            assert cluster.submit(abs, 1).cancel()
            submitted = cluster.submit(abs, 1)
            threading.Timer(0.5, scheduler.kill).start()
            with pytest.raises(InputError, match="Check --lab-cluster"):
                list(in_order(cluster, abs, [1]))
            with pytest.raises(InputError, match="the Dask scheduler has gone"):
                submitted.result(60)
        assert "Traceback" not in caplog.text
        with pytest.raises(InputError, match="no Dask scheduler"), open_executor(1, address):
            pass


def test_a_spare_process_serves_the_next_pool_unless_it_has_died():
    def worker(spare):
        with open_executor(1, spare=spare) as pool:
            return pool.submit(os.getpid).result()

    spare = []
    first = worker(spare)
    assert worker(spare) == first
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    second = worker(spare)
    spare.pop().close()
    assert second != first
    assert not psutil.pid_exists(second)

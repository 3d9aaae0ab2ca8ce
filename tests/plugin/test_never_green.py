"""Whatever goes wrong, the exit code is not 0 and no earlier green report is left."""

import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.plugin.conftest import BAD, GOOD, slow

GPU_GATE = '@pytest.mark.gate("reports.own_cuda")\ndef test_own(device): assert device == "cuda"'
SLOW_GATE = """
    @pytest.mark.gate("reports.slow")
    def test_slow(executor):
        executor.submit(os.getpid).result()
        open("started", "w").close()
        executor.submit(sum, range(10**15))
        sum(range(10**15))
    """


@pytest.fixture(autouse=True)
def _earlier_green_run(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project.leave_green_report()


@pytest.mark.parametrize("workers", ["0", slow("2")])
def test_no_lab(project, workers):
    run = project.run("-n", workers, lab=None)
    assert (run.exit_code, project.is_green()) == (4, False)
    assert "Pass --lab-data=DIR" in run.output
    assert not (project.report / "report.html").exists()


@pytest.mark.parametrize(
    ("subjects", "arguments", "message"),
    [
        ({}, [], "has no subject"),
        ({"a": {"file": "good.json"}}, [], "Did you mean 'files'?"),
        (None, ["--lab-data=absent"], "is not a folder"),
        (None, ["--lab-config=absent.yaml"], "absent.yaml: does not exist"),
        (None, ["--lab-workers=0"], "must be at least 1"),
    ],
)
def test_a_run_that_cannot_start(project, subjects, arguments, message):
    project.configure(subjects)
    run = project.run(*arguments)
    assert (run.exit_code, project.is_green()) == (4, False)
    assert message in run.output
    assert "Traceback" not in run.output


def test_a_misnamed_configuration_is_not_replaced_by_discovery(project):
    (project.lab / "bench.json").write_text('{"results": [{"command": "a", "times": [1, 1.01]}]}')
    (project.lab / "labgates.yaml").rename(project.lab / "labgates.yml")
    run = project.run("--pyargs", gates="pytest_labgates.gates")
    assert (run.exit_code, "Rename it labgates.yaml" in run.output) == (4, True)


def test_nothing_selected(project):
    run = project.run("-m", "gpu")
    assert (run.exit_code, project.is_green()) == (5, False)


@pytest.mark.slow
def test_skips_pass_only_beside_a_real_result_and_never_when_strict(project):
    project.configure(own_gates=GPU_GATE)
    alone = project.run_apart("-m", "gpu")
    assert (alone.exit_code, alone.statuses) == (1, {"reports.own_cuda[good]": "skipped"})
    assert "nothing was proven" in alone.output
    assert not project.is_green()
    assert project.run_apart().exit_code == 0
    strict = project.run_apart("--lab-strict")
    assert (strict.exit_code, strict.codes("reports.own_cuda[good]")) == (1, {"no_gpu"})


def test_a_result_with_an_odd_name_is_accounted_for(project):
    name = "é \\ a::b [x]\n::error::"
    project.configure({"bad": BAD, name: GOOD})
    run = project.run("-x")
    assert run.statuses == {"reports.schema[bad]": "fail", f"reports.schema[{name}]": "not_run"}
    assert "\n::error" not in run.output


def test_a_parametrised_gate_is_refused(project):
    gate = (
        '@pytest.mark.parametrize("n", [1, 2])\n@pytest.mark.gate("reports.own")\ndef own(n): ...'
    )
    project.configure(own_gates=gate)
    run = project.run("--continue-on-collection-errors")
    assert (run.exit_code, run.report["status"]) == (1, "incomplete")
    assert "is parametrised" in run.output


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("workers", "send", "number"),
    [
        ("0", os.killpg, signal.SIGINT),
        slow("1", os.killpg, signal.SIGINT),
        slow("1", os.kill, signal.SIGKILL),
    ],
    ids=["ctrl-c", "ctrl-c-xdist", "controller-killed"],
)
def test_a_signal_leaves_an_incomplete_report_and_no_orphan(project, workers, send, number):
    project.configure(own_gates=SLOW_GATE)
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", *project.arguments("-n", workers)],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert wait_until((project.pytester.path / "started").exists)
    children = psutil.Process(process.pid).children(recursive=True)
    send(process.pid, number)
    assert process.wait(60) != 0
    assert '"status": "incomplete"' in (project.report / "report.json").read_text()
    assert children
    assert wait_until(lambda: all(map(is_gone, children)))


@pytest.mark.parametrize("room", [slow(0), 3000], ids=["at-the-start", "at-the-end"])
def test_a_full_disk(project, room):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", *project.arguments("-s", "-p", "no:cacheprovider")],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    assert "no report can be written" in done.stdout + done.stderr
    assert not project.is_green()
    assert {path.name for path in project.report.iterdir()} <= {"report.json"}

"""A report belongs to one run, and `labgates run` is green only when that report is."""

import os
import platform
import signal
import subprocess

import psutil
import pytest

from pytest_labgates.cli import main
from pytest_labgates.output.folder import ReportFolder
from tests.conftest import LABGATES, run_lab
from tests.plugin.conftest import BAD, GOOD, slow
from tests.plugin.test_never_green import SLOW_GATE, is_gone, wait_until


@pytest.fixture(autouse=True)
def _earlier_green_run(project):
    project.leave_green_report()


def labgates_run(project, *arguments):
    return run_lab("lab", project.pytester.path, *arguments)


@pytest.mark.parametrize("mistake", ["--lab-proflie=pr", "-n x", "--pdb -n 2", "absent.py"])
def test_a_usage_error_of_pytest_leaves_no_green_report(project, mistake):
    run = project.run(*mistake.split())
    assert (run.exit_code, run.report["status"]) == (4, "incomplete")


@pytest.mark.parametrize("mistake", ["-n x", "absent.py"])
@pytest.mark.slow
def test_also_where_the_ini_file_names_the_lab_and_the_report(project, mistake):
    project.pytester.makeini("[pytest]\nlab_data = lab\naddopts = --lab-report out")
    project.report = project.report.rename("out")
    done = project.pytester.runpytest_subprocess(*mistake.split())
    assert (done.ret, project.is_green()) == (4, False)


def test_a_usage_error_in_an_unrelated_run_leaves_the_report(project):
    assert (project.pytester.runpytest_subprocess("-n", "x").ret, project.is_green()) == (4, True)


def test_a_usage_error_never_costs_the_baseline(project):
    project.configure(repeats={"a": {"baseline": "../labgates-report/report.json"}})
    assert (project.run("--mistyped").exit_code, project.is_green()) == (4, True)


@pytest.mark.parametrize(
    "words",
    [["lab", "--tb=wrong"], ["lab", "-p", "no:pytest_labgates.plugin"], ["-n", "2", "lab"], []],
)
@pytest.mark.slow
def test_the_command_covers_the_errors_that_come_before_plugins(project, words):
    assert (main(["run", *words]), project.is_green()) == (4, False)


def test_an_option_before_the_command_leaves_no_green_report(project):
    assert (main(["-n", "2", "run", "lab"]), project.is_green()) == (4, False)


@pytest.mark.parametrize(
    ("file", "source"),
    [
        slow("lab/own.py", "import os\nos._exit(0)"),
        slow("conftest.py", "import os\nos._exit(0)"),
        slow("conftest.py", "def pytest_unconfigure(): import os; os._exit(0)"),
        ("pytest.ini", "[pytest]\naddopts = --collect-only"),
    ],
    ids=["on-import", "in-conftest", "at-the-end", "only-lists"],
)
def test_the_command_trusts_no_exit_code_of_0(project, file, source):
    project.configure({"bad": BAD}, own_gates="@pytest.mark.gate('reports.a')\ndef a(): pass")
    (project.pytester.path / file).write_text(source)
    run = labgates_run(project)
    assert (run.exit_code, project.is_green()) == (1, False)
    assert "wrote no report that says `pass`" in run.output


def test_the_command_lists_its_options_and_the_gates(project, capsys):
    assert main(["run", "--help"]) == 0
    assert {"--lab-profile", "--lab-strict"} <= set(capsys.readouterr().out.split())
    assert (labgates_run(project, "--collect-only").exit_code, project.is_green()) == (0, True)


@pytest.mark.parametrize(
    ("send", "number", "code"),
    [
        (os.killpg, signal.SIGINT, 2),
        (os.kill, signal.SIGINT, 2),
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGKILL, -9),
    ],
)
@pytest.mark.slow
def test_a_signal_to_the_command_ends_all_of_it(project, send, number, code):
    project.configure(own_gates=SLOW_GATE)
    process = subprocess.Popen(
        [LABGATES, "run", "lab"],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        stderr=subprocess.PIPE,
    )
    assert wait_until((project.pytester.path / "started").exists)
    children = psutil.Process(process.pid).children(recursive=True)
    send(process.pid, number)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, project.is_green()) == (code, False)
    assert wait_until(lambda: all(map(is_gone, children)))


@pytest.mark.parametrize(
    "arguments", [["--lab-data=lab"], slow(["--lab-data=lab", "--mistyped"]), slow([])]
)
def test_a_second_run_is_refused_and_touches_nothing(project, arguments):
    project.pytester.makeini("[pytest]\nlab_data = lab")
    with ReportFolder(project.report).claimed():
        run = project.run_apart(*arguments, lab=None)
    assert (run.exit_code, project.is_green(), "Traceback" in run.output) == (4, True, False)
    assert "--mistyped" in arguments or "is in use by another run" in run.output


@pytest.mark.slow
def test_a_run_holds_its_folder_until_it_ends(project):
    gate = """
        import subprocess, sys

        @pytest.mark.gate("reports.second_run")
        def test_second_run():
            command = [sys.executable, "-m", "pytest_labgates.cli", "run", "lab", "-k", "schema"]
            assert subprocess.call(command) == 4
        """
    project.configure(own_gates=gate)
    assert labgates_run(project).exit_code == 0


@pytest.mark.slow
def test_the_environment_names_the_commit_and_the_machine(project, monkeypatch):
    for variable in ("GITHUB_SHA", "CI_COMMIT_SHA"):
        monkeypatch.delenv(variable, raising=False)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.check_call([*git, "init", "-q"])
    subprocess.check_call([*git, "commit", "-q", "--allow-empty", "-m", "a"])
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    environment = project.run().report["environment"]
    assert (environment["commit"], environment["host"]) == (head, platform.node())
    assert environment["cpu"]
    monkeypatch.setenv("CI_COMMIT_SHA", "abc")
    assert project.run().report["environment"]["commit"] == "abc"


@pytest.mark.parametrize("again", ["--lf", "--sw"])
@pytest.mark.slow
def test_a_rerun_says_how_much_it_left_out(project, again):
    project.configure({"first": GOOD, "then": BAD})
    assert project.run(again).exit_code != 0
    (project.lab / "bad.json").write_text('{"ms": 2}')
    run = project.run(again)
    assert (run.exit_code, "1 of 2 configured results" in run.output) == (0, True)


@pytest.mark.parametrize("workers", ["0", "1"])
@pytest.mark.slow
def test_a_gate_on_the_command_line_counts_though_it_is_left_out(project, workers):
    extra = "import pytest\n@pytest.mark.gate('reports.extra')\ndef test_extra(): assert 0"
    run = project.run(str(project.pytester.makepyfile(x=extra)), "-k", "schema", "-n", workers)
    assert run.report["configured"] == ["reports.schema[good]", "reports.extra[good]"]


@pytest.mark.slow
def test_a_run_from_inside_the_lab_writes_only_its_report_and_cache(project):
    (project.lab / "bad.json").unlink()
    project.configure({"all": {"files": "**/*.json", "schema": "schema.json"}})
    before = set(os.listdir(project.lab))
    run = run_lab(".", project.lab)
    assert run["reports.schema[all]"]["evidence"]["files_checked"] == 1
    assert set(os.listdir(project.lab)) - before == {"labgates-report", ".pytest_cache"}


@pytest.mark.parametrize("listed", [True, False])
def test_a_gate_file_that_exits_on_import_gets_a_message(project, listed):
    project.configure(own_gates="import sys\nsys.exit(0)")
    if not listed:
        project.configure()
    run = project.run("lab/own.py")
    assert (run.exit_code, project.is_green()) == (4 if listed else 2, False)
    assert "own.py calls sys.exit(0) as it is imported" in run.output
    assert "INTERNALERROR" not in run.output

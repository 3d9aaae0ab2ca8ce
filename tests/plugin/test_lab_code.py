"""The lab's code may exit, crash or hang, and that costs one result."""

import sys
import textwrap

import pytest

from pytest_labgates import Lab
from pytest_labgates.plugin import console
from tests.plugin.conftest import GOOD, slow

CODE = """
    import ctypes, os, re, sys, time

    def exits(): os._exit(0)
    def quits(): sys.exit(0)
    def killed(): os.kill(os.getpid(), 9)
    def segfaults(): ctypes.string_at(0)
    def starves(): bytearray(2**60)
    def hangs(): time.sleep(600)
    def spins(): re.match("(a*)*b", "a" * 99)
    def holds(): pass

    def raises():
        print("loading the weights")
        return 1 / 0
    """


def calling(*functions):
    gate = """
    @pytest.mark.gate("reports.{0}")
    def test_{0}(json_reports): code_.{0}()
    """
    return "\n    import code_" + "".join(map(gate.format, functions))


@pytest.fixture(autouse=True)
def _code(project):
    (project.lab / "code_.py").write_text(textwrap.dedent(CODE))


def finding(run, gate):
    (only,) = run[f"reports.{gate}[good]"]["findings"]
    return only


@pytest.mark.parametrize("workers", ["0", slow("1")])
def test_each_way_to_fail_costs_one_result(project, workers):
    codes = dict.fromkeys(["exits", "quits", "killed", "segfaults", "raises"], "crash")
    in_a_pool = """
    @pytest.mark.gate("reports.pooled")
    def test_pooled(executor): executor.submit(code_.starves).result()
    """
    project.configure(own_gates=calling(*codes, "holds") + in_a_pool)
    run = project.run_apart("-n", workers)
    assert {gate: finding(run, gate)["code"] for gate in codes} == codes
    assert {run.statuses[f"reports.{gate}[good]"] for gate in codes} == {"error"}
    assert (run.exit_code, run.statuses["reports.holds[good]"]) == (1, "pass")
    assert "exited with status 0" in finding(run, "exits")["message"]
    assert "when memory runs out" in finding(run, "killed")["message"]
    pooled = finding(run, "pooled")
    assert (pooled["code"], pooled["where"]) == ("out_of_memory", "code_.py:8")
    assert finding(run, "raises")["where"] == "code_.py:15"
    assert run["reports.raises[good]"]["inputs"][-1]["path"] == "good.json"
    for shown in ("|     return 1 / 0", "ctypes.string_at(0)", "| loading the weights"):
        assert shown in run.output
    assert "processes/" not in run.output
    assert not list(project.lab.rglob("__pycache__"))


def test_a_healthy_child_is_reused_with_the_surroundings_that_it_had(project):
    gates = """
    import collections
    served = collections.deque()

    @pytest.mark.gate("reports.first")
    def test_first(monkeypatch):
        served.append(os.getcwd())
        monkeypatch.setattr(time, "patched", True, raising=False)
        os.environ["LEFT"] = "1"
        os.chdir("/")

    @pytest.mark.gate("reports.second")
    def test_second():
        assert list(served) == [os.getcwd()]
        assert "LEFT" not in os.environ and not hasattr(time, "patched")
        raise RuntimeError("CUDA out of memory.")

    @pytest.mark.gate("reports.third")
    def test_after_a_crash():
        assert not served
    """
    project.configure(own_gates=gates)
    run = project.run("-k", "not schema")
    assert [run.codes(result) for result in run.statuses] == [set(), {"out_of_memory"}, set()]


@pytest.mark.slow
def test_pdb_stops_in_the_code_of_the_lab(project):
    project.configure(own_gates=calling("raises"))
    arguments = project.arguments("--pdb", "-k", "raises")
    done = project.pytester.run(sys.executable, "-m", "pytest", *arguments, stdin=b"where\nquit\n")
    done.stdout.fnmatch_lines(["> *code_.py(15)raises()"])


def test_a_timeout_shows_where_it_was_stuck_even_in_compiled_code(project):
    project.configure({"good": GOOD | {"timeout_s": 2}}, own_gates=calling("spins", "holds"))
    run = project.run("-k", "not schema")
    assert list(run.statuses.values()) == ["error", "pass"]
    assert finding(run, "spins")["code"] == "timeout"
    assert "spins (code_.py:10)" in finding(run, "spins")["message"]


@pytest.mark.slow
def test_long_work_shows_its_progress_and_its_place(project, monkeypatch, capfd):
    gate = """
    from pytest_labgates.core.processes.sandbox import tell

    @pytest.mark.gate("reports.long")
    def test_long():
        for done in (500, 1000):
            tell(done, 4000, "clips")
        time.sleep(1.5)
    """
    monkeypatch.setattr(console, "PROGRESS_EVERY_S", 0)
    monkeypatch.setattr(console, "WAITING_EVERY_S", 0.3)
    project.configure(own_gates=gate)
    assert project.run("-k", "long").exit_code == 0
    said = capfd.readouterr().err
    assert "reports.long[good]: 1,000 of 4,000 clips, 0:00:0" in said
    assert "still in test_long (own.py:" in said


def test_what_a_gate_computes_once_serves_the_others_with_its_inputs(tmp_path):
    (tmp_path / "a.json").touch()
    first, second = (Lab(tmp_path, scratch=tmp_path / "scratch") for _ in range(2))
    assert first.once("name", lambda: first.file("a.json").name) == "a.json"
    assert (second.once("name", pytest.fail), second.inputs) == ("a.json", {"a.json": 0})

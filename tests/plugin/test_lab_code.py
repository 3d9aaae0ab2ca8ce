"""The lab's code may exit, crash or hang, and that costs one result."""

import sys
import textwrap

import pytest

from tests.plugin.conftest import GOOD, slow

CODE = """
    import ctypes, os, re, sys, time
    from pytest_labgates import InputError

    def pid(lab): return os.getpid()
    def exits(lab): os._exit(0)
    def quits(lab): sys.exit(0)
    def killed(lab): os.kill(os.getpid(), 9)
    def segfaults(lab): ctypes.string_at(0)
    def starves(lab): bytearray(2**60)
    def asserts(lab): assert lab is None
    def refuses(lab): raise InputError("no_weights", "w.pt", "Export them.")
    def hangs(lab): time.sleep(600)
    def spins(lab): re.match("(a*)*b", "a" * 99)

    def raises(lab):
        print("loading the weights")
        lab.file("bad.json")
        return 1 / 0

    def reads(lab, holder):
        holder["lab"].file("bad.json")
        for done in (1, 2):
            lab.progress(done, 4, "tiles")
        return os.environ["OF_THE_PARENT"], lab.apart(pid) == os.getpid()
    """
HEAD = """
    import code_
    from pytest_labgates.plugin.resources import clock, console
    from pytest_labgates.plugin.trial import trial_of

    @pytest.fixture
    def lab(request):
        return trial_of(request).lab
    """


def calling(*functions):
    gate = """
    @pytest.mark.gate("reports.{0}")
    def test_{0}(lab): lab.apart(code_.{0})
    """
    return HEAD + "".join(map(gate.format, functions))


@pytest.fixture(autouse=True)
def _code(project):
    (project.lab / "code_.py").write_text(textwrap.dedent(CODE))


def finding(run, gate):
    (only,) = run[f"reports.{gate}[good]"]["findings"]
    return only


@pytest.mark.parametrize("workers", ["0", slow("1")])
def test_each_way_to_fail_costs_one_result(project, workers):
    codes = {
        "exits": "process_ended",
        "quits": "crash",
        "killed": "process_ended",
        "segfaults": "process_ended",
        "starves": "out_of_memory",
        "asserts": "crash",
        "refuses": "no_weights",
        "raises": "crash",
    }
    in_a_pool = """
    @pytest.mark.gate("reports.pooled")
    def test_pooled(executor): executor.submit(code_.starves, None).result()
    """
    project.configure(own_gates=calling(*codes, "pid") + in_a_pool)
    run = project.run_apart("-n", workers)
    assert {gate: finding(run, gate)["code"] for gate in codes} == codes
    assert {run.statuses[f"reports.{gate}[good]"] for gate in codes} == {"error"}
    assert (run.exit_code, run.statuses["reports.pid[good]"]) == (1, "pass")
    assert "exited with status 0" in finding(run, "exits")["message"]
    assert "when memory runs out" in finding(run, "killed")["message"]
    assert "Use a smaller input" in finding(run, "starves")["message"]
    assert finding(run, "pooled")["where"] == finding(run, "starves")["where"] == "code_.py:10"
    assert finding(run, "raises")["where"] == "code_.py:19"
    assert run["reports.raises[good]"]["inputs"][0]["path"] == "bad.json"
    for shown in ("|     return 1 / 0", "ctypes.string_at(0)", "loading the weights"):
        assert shown in run.output
    assert "processes/" not in run.output
    assert not list(project.lab.rglob("__pycache__"))


def test_a_healthy_child_is_reused_and_follows_its_parent(project):
    gates = """
    pids = []

    @pytest.mark.gate("reports.first", "reports.second")
    def test_reused(lab):
        pids.append(lab.apart(code_.pid))
        assert pids[-1] == pids[0] != os.getpid()

    @pytest.mark.gate("reports.after_a_crash")
    def test_replaced(lab):
        with pytest.raises(Exception, match="ZeroDivisionError"):
            lab.apart(code_.raises)
        with pytest.raises(ProcessLookupError):
            os.kill(pids[0], 0)

    @pytest.mark.gate("reports.after_an_idle_death")
    def test_not_blamed(lab):
        os.kill(idle := lab.apart(code_.pid), 9)
        os.waitpid(idle, 0)
        assert lab.apart(code_.pid) != idle

    @pytest.mark.gate("reports.reads")
    def test_reads(lab, monkeypatch):
        lab.apart(code_.pid)
        monkeypatch.setenv("OF_THE_PARENT", "1")
        monkeypatch.setattr(console, "PROGRESS_EVERY_S", 0)
        assert lab.apart(code_.reads, {"lab": lab}) == ("1", True)
    """
    project.configure(own_gates=HEAD + gates)
    run = project.run_apart()
    assert run.exit_code == 0, run.output
    assert run["reports.reads[good]"]["inputs"] == [{"path": "bad.json", "bytes": 10}]
    assert "reports.reads[good]: 2 of 4 tiles" in run.output


@pytest.mark.slow
def test_pdb_stops_in_the_code_of_the_lab(project):
    project.configure(own_gates=calling("raises"))
    arguments = project.arguments("--pdb", "-k", "raises")
    done = project.pytester.run(sys.executable, "-m", "pytest", *arguments, stdin=b"where\nquit\n")
    done.stdout.fnmatch_lines(["> *code_.py(19)raises()"])


@pytest.mark.parametrize("workers", ["0", slow("1")])
def test_a_timeout_shows_where_it_was_stuck(project, workers):
    gates = """
    @pytest.mark.gate("reports.here")
    def test_here(): code_.hangs(None)

    @pytest.fixture
    def never(): code_.hangs(None)

    @pytest.mark.gate("reports.in_a_fixture")
    def test_in_a_fixture(never): pass

    @pytest.mark.gate("reports.in_a_pool")
    def test_in_a_pool(executor): executor.submit(code_.hangs, None).result()

    @pytest.mark.gate("reports.swallows")
    def test_swallows():
        try:
            code_.hangs(None)
        except BaseException:
            pass
    """
    project.configure({"good": GOOD | {"timeout_s": 3}}, own_gates=calling("spins") + gates)
    selected = (
        "schema or test_spins or test_in_a_pool"
        if workers == "0"
        else "schema or test_here or test_in_a_fixture or test_swallows"
    )
    run = project.run_apart("-n", workers, "-k", selected)
    assert run.statuses.pop("reports.schema[good]") == "pass"
    for result in run.report["results"][1:]:
        (only,) = result["findings"]
        assert (result["status"], only["code"]) == ("error", "timeout")
        assert "spins (code_.py:14)" in only["message"] or "hangs (code_.py:13)" in only["message"]
    assert len(run.report["results"]) == (3 if workers == "0" else 4)


def test_a_built_in_gate_that_runs_no_code_of_the_lab_has_its_limit_too(project):
    (project.lab / "long.json").write_text(str(list(range(300_000))))
    (project.lab / "each.json").write_text('{"items": {"minimum": 0}}')
    slow = {"files": "long.json", "schema": "each.json", "timeout_s": 0.05}
    project.configure({"slow": slow, "good": GOOD})
    run = project.run_apart()
    assert run.statuses == {"reports.schema[slow]": "error", "reports.schema[good]": "pass"}
    assert (run.codes("reports.schema[slow]"), "Traceback" in run.output) == ({"timeout"}, False)


@pytest.mark.slow
def test_compiled_code_that_cannot_be_interrupted_ends_its_worker(project):
    gates = """
    clock.LAST_RESORT_S = 0.2

    @pytest.mark.gate("reports.deaf")
    def test_deaf(): sum(range(10**15))
    """
    project.configure({"good": GOOD | {"timeout_s": 1}}, own_gates=HEAD + gates)
    run = project.run_apart("-n", "1", "-k", "deaf")
    assert (run.exit_code, run.codes("reports.deaf[good]")) == (1, {"worker_died"})
    assert "in test_deaf" in run.output


@pytest.mark.slow
def test_a_long_call_says_where_it_is(project):
    gates = """
    console.WAITING_EVERY_S = 0.2

    @pytest.mark.gate("reports.long")
    def test_long(lab):
        lab.apart(code_.pid)
        lab.apart(dozes)

    def dozes(lab): time.sleep(1.5)
    """
    project.configure(own_gates=HEAD + gates)
    run = project.run_apart()
    assert (run.exit_code, "still in dozes (own.py:" in run.output) == (0, True)

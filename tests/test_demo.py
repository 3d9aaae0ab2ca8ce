"""The generated lab, through every family at once."""

import pytest

from pytest_labgates import families
from pytest_labgates.cli import main
from pytest_labgates.demo.lab import write_lab
from tests.conftest import run_lab

GATES = {gate for name in families.names() for gate in families.family(name).gate_names}
CPU_GATES = {gate for gate in GATES if not gate.endswith("_cuda")}


def test_every_gate_runs_on_the_demo_and_none_is_red(demo):
    lab, run = demo(broken=False)
    assert run.exit_code == 0, run.output
    assert {result["gate"] for result in run.report["results"]} > CPU_GATES
    assert {r["status"] for r in run.report["results"] if r["gate"] in CPU_GATES} == {"pass"}
    assert list(run.statuses) == run.report["configured"]
    assert not list(lab.rglob("__pycache__"))
    assert [result["id"] for result in run.report["results"] if result["findings"]] == []


def test_the_broken_demo_reads_in_110_lines_and_every_picture_is_drawn(demo):
    assert len(demo(broken=True)[1].output.splitlines()) <= 110
    for broken in (False, True):
        assert "could not be drawn" not in (demo(broken)[1].folder / "report.html").read_text()


def test_each_planted_fault_is_caught_by_the_right_gate(demo, tmp_path):
    planted = write_lab(tmp_path / "lab", broken=True).planted
    _, run = demo(broken=True)
    assert {result.partition("[")[0] for result in planted} == CPU_GATES
    for result, code in planted.items():
        assert (run[result]["status"], code in run.codes(result)) == ("fail", True), result
    assert (run.exit_code, "Traceback" in run.output) == (1, False)


def without_timings(value):
    if isinstance(value, dict):
        timings = ("duration_s", "cost", "oneshot_cost")
        return {key: without_timings(item) for key, item in value.items() if key not in timings}
    return [without_timings(item) for item in value] if isinstance(value, list) else value


@pytest.mark.slow
def test_results_do_not_depend_on_the_number_of_workers(demo, tmp_path):
    lab, serial = demo(broken=True)
    parallel = run_lab(lab, tmp_path, "-n", "3", "--lab-workers=1", "-m", "not gpu")
    expected = [result for result in serial.report["results"] if result["gate"] in CPU_GATES]
    for result, same in zip(parallel.report["results"], expected, strict=True):
        if result["id"] != "tiling.isolation[threads]":  # A real race ends differently each time.
            assert without_timings(result) == without_timings(same)


def test_the_demo_never_writes_over_files(tmp_path, capsys):
    (tmp_path / "labgates.yaml").write_text("mine")
    assert main(["demo", str(tmp_path)]) == 4
    assert "is not an empty folder" in capsys.readouterr().err
    assert (tmp_path / "labgates.yaml").read_text() == "mine"

"""The main job, on a lab of mostly real data whose right answers are known."""

import shutil

import pytest
import yaml

from tests.conftest import run_lab


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("name", "exit_code", "workers"), [("labgates.yaml", 0, "2"), ("broken.yaml", 1, "0")]
)
def test_statuses_and_figures_are_as_expected(shared, tmp_path, name, exit_code, workers):
    lab = shutil.copytree(shared / "lab", tmp_path / "lab", copy_function=shutil.copyfile)
    lab.chmod(0o755)
    before = snapshot(lab)
    run = run_lab(lab, tmp_path, f"--lab-config={lab / name}", "-n", workers)
    expected = yaml.safe_load((lab / "expected.yaml").read_text())[name]
    assert {result: run.statuses[result] for result in expected["status"]} == expected["status"]
    for result, figures in expected["evidence"].items():
        assert {key: run[result]["evidence"][key] for key in figures} == figures
    assert (run.exit_code, "Traceback" in run.output) == (exit_code, False)
    assert snapshot(lab) == before

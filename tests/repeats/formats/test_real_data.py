import json
import subprocess
import sys

import pytest
import yaml

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.repeats import Settings, check_complete, measure_cv, open_grid
from tests.repeats.support import said

FORMATS = {
    "llama-bench jsonl": "llama-bench",
    "google benchmark": "google-benchmark",
    **{name: name for name in ("pyperf", "pytest-benchmark", "hyperfine")},
}
UNITS = {"file": "process", "process": "process", "line": "row"}


@pytest.fixture
def benchmarks(shared):
    return lambda **settings: open_grid(Lab(shared / "data/benchmarks"), Settings(**settings))


def test_every_file_gives_its_known_values_median_and_cv(shared, benchmarks):
    known = json.loads((shared / "data/benchmarks/expected.json").read_text())
    cases = [(files, case) for files, cases in known.items() for case in cases]
    assert len(cases) > 20
    for files, case in cases:
        settings = {"files": files.replace("{n}", "{repeat}")}
        if case["format"] in FORMATS:
            settings["format"] = FORMATS[case["format"]]
        else:
            settings["metrics"] = [case["metric"]]
        if case["repeat_unit"] == "line":
            settings["cell_by"] = ["run_name", "batch_size", "input_len", "output_len"]
        grid = benchmarks(**settings)
        measured = measure_cv(grid)
        assert measured.evidence.repeat_unit == UNITS.get(case["repeat_unit"], "sample"), files
        spreads = measured.artifacts.get("cells", measured.evidence.cells)
        for cell, ours, theirs in zip(grid.cells, spreads, case["cells"], strict=True):
            seen = cell.values(ours.metric)
            assert seen == pytest.approx(theirs["values"], rel=1e-12, abs=0), files
            if len(seen) == ours.repeats:
                figures = [theirs["median"] or 0, theirs["pop_cv_pct"] or 0]
                assert [ours.median or 0, ours.cv_pct or 0] == pytest.approx(
                    figures, rel=1e-9, abs=0
                )
            else:
                assert ours.status.red, files


@pytest.mark.parametrize(
    ("files", "tool", "cause"),
    [
        ("gbench_one_rep.json", "google-benchmark", "has 1 valid repeat"),
        ("generated/gbench_aggregates_only.json", "google-benchmark", "holds only aggregates"),
        ("generated/gbench_reps.json", "google-benchmark", "device lost"),
        ("generated/hyperfine_failed.json", "hyperfine", "exit code 1"),
        ("generated/hyperfine_one_run.json", "hyperfine", "--runs"),
        ("generated/hyperfine_shell_zero.json", "hyperfine", "has 0 in 9 of 10 samples"),
        ("llama_bench_one_sample.jsonl", "llama-bench", "has 1 valid repeat"),
        ("llama_bench_stderr_mixed.jsonl", "llama-bench", "--repetitions"),
        ("pytest_benchmark_saved/0003_*.json", "pytest-benchmark", "without its rounds"),
    ],
)
def test_weak_files_never_pass_and_the_cause_is_named(benchmarks, files, tool, cause):
    grid = benchmarks(files=files, format=tool)
    for measured in (check_complete(grid), measure_cv(grid)):
        assert measured.status.red
        assert cause in said(measured)


@pytest.fixture
def lab_grid(shared):
    def lab_grid(name, subject):
        settings = yaml.safe_load((shared / "lab" / name).read_text())["repeats"][subject]
        return open_grid(Lab(shared / "lab"), Settings(**settings))

    return lab_grid


@pytest.mark.parametrize("name", ["labgates.yaml", "broken.yaml"])
def test_the_lab_gives_its_known_statuses(shared, lab_grid, name):
    known = yaml.safe_load((shared / "lab/expected.yaml").read_text())[name]["status"]
    ours = {result: status for result, status in known.items() if result.startswith("repeats.")}
    assert len(ours) == 4
    for result, status in ours.items():
        gate, subject = result.removesuffix("]").split("[")
        measure = {"repeats.complete": check_complete, "repeats.cv": measure_cv}[gate]
        assert measure(lab_grid(name, subject)).status == status, result


def test_the_broken_lab_gives_its_known_figures(lab_grid):
    (finding,) = measure_cv(lab_grid("broken.yaml", "noisy-grid")).findings
    assert finding.where.startswith("tp=4 batch=6 ")
    assert "16.97%" in finding.message
    assert "`collective`" in finding.message
    cells = measure_cv(lab_grid("broken.yaml", "first-token")).evidence.cells
    assert [cell.cv_pct for cell in cells] == pytest.approx([78.2142, 17.9496, 40.3977], abs=1e-4)


def test_the_decode_grid_artifact_agrees_with_the_original_format(shared, lab_grid, tmp_path):
    folder, output = shared / "lab/decode-grid-noisy", tmp_path / "grid.json"
    script = shared / "reference/decode_grid.py"
    subprocess.run(
        [sys.executable, script, "--results-dir", folder, "--output", output], check=False
    )
    theirs = json.loads(output.read_text().replace(f"{shared}/lab/", ""))
    ours = measure_cv(lab_grid("broken.yaml", "noisy-grid")).artifacts["decode_grid"]
    for document in (ours, theirs):
        assert schemas.violation("frontier-decode-batch-grid.v1", document) is None
    assert "workload" not in ours["contract"]
    assert ours["all_cells_stable"] is theirs["all_cells_stable"] is False
    for cell, original in zip(ours["cells"], theirs["cells"], strict=True):
        assert cell == original | {"repeat_cv_pct": pytest.approx(original["repeat_cv_pct"])}

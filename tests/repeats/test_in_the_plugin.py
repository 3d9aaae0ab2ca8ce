import json
import re
import subprocess
import sys

import pytest

from pytest_labgates.core.declaration import schemas
from pytest_labgates.demo import repeats as demo
from pytest_labgates.repeats import FAMILY, Settings, measure_cv


def test_the_broken_demo_fails_every_gate_and_draws_the_fault(lab, run_gates):
    section = demo.build(lab, broken=True)
    run = run_gates({"repeats": section.subjects})
    assert {result.partition("[")[0] for result in section.planted} == set(FAMILY.gate_names)
    for result, code in section.planted.items():
        assert run[result]["status"] == "fail"
        assert code in run.codes(result)

    bars, dots = FAMILY.charts("repeats.cv", run["repeats.cv[decode-grid]"]["evidence"])
    assert [bar.label for bar in bars.bars if bar.red] == ["tp=4 batch=4", "tp=2 batch=8"]
    assert [min(map(abs, series.y)) > 10 for series in dots.series[:2]] == [False, True]
    evidence = run["repeats.regression[kernels]"]["evidence"]
    change, table = FAMILY.charts("repeats.regression", evidence)
    slow, *others = change.rows
    assert change.limit < slow.low < slow.estimate < slow.high
    assert (slow.label, slow.red, any(row.red for row in others)) == (table.rows[0][0], True, False)
    _, looks, _ = FAMILY.charts(
        "repeats.regression", run["repeats.regression[tokenizer]"]["evidence"]
    )
    assert (looks.series[1].x[0], "pass after" in looks.title) == (5, True)
    assert "| ❌ | `op=softmax size=8192` |" in (run.folder / "summary.md").read_text()

    grid = json.loads(run.artifact("repeats.cv[decode-grid]", "decode_grid").read_text())
    assert schemas.violation("frontier-decode-batch-grid.v1", grid) is None
    assert [(c["tp"], c["batch"]) for c in grid["cells"] if not c["stable"]] == [(2, 8), (4, 4)]


@pytest.mark.parametrize(
    ("files", "components"),
    [("tp{tp}-b{size}-r{repeat}.json", "p"), ("tp{tp}-b{batch}-r{repeat}.json", None)],
)
def test_other_subjects_get_no_decode_grid(grid, write, files, components):
    for repeat in (1, 2):
        write(f"tp1-b1-r{repeat}.json", {"ms": repeat, "p": {"a": 1}})
    measured = measure_cv(grid(files=files, metrics=["ms"], components=components))
    assert "decode_grid" not in measured.artifacts


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"metrics": None}, "needs `metrics`"),
        ({"baseline": "old.json"}, "better: lower"),
        ({"grid": {"tp": [1]}}, "'tp', which names no cell"),
        ({"cell_by": ["c"]}, "names the cells twice"),
        ({"format": "hyperfine", "cell_by": ["x"]}, "Remove `cell_by`"),
        ({"cell_by": ["d"], "grid": {k: list(range(400)) for k in "cd"}}, "over 100,000 cells"),
        ({"format": "catch2"}, "Use one of: 'criterion'"),
        ({"baseline_files": "old/r{repeat}.json"}, "by the same fields"),
        ({"baseline_files": "old/{c}.json", "baseline": "a.json"}, "Keep one"),
        ({"split": {"name": "run{repeat}"}}, "both number the repeats"),
        ({"split": {"name": "run"}}, "names no field"),
        ({"command": "true"}, "either `files`"),
        ({"base": "main"}, "`base` needs `command`"),
        ({"files": None, "command": "true"}, "only metric is `seconds`"),
        ({"files": None, "command": "a {output}", "baseline_command": "b"}, "or neither"),
        ({"files": None, "command": "a {output}", "min_repeats": 200}, "below `min_repeats`"),
        ({"min_repeats": 1}, "min_repeats"),
        ({"confidence": 95}, "such as 0.95"),
        ({"metrics": {"ms": {"max_cv": 5}}}, "Did you mean 'max_cv_pct'"),
    ],
)
def test_settings_that_do_not_fit_are_refused(write_runs, settings, cause):
    subject = {k: v for k, v in (write_runs(a=[1, 2]) | settings).items() if v is not None}
    with pytest.raises(ValueError, match=re.escape(cause)):
        Settings(**subject)


def test_the_family_imports_nothing_heavy():
    code = "import sys, pytest_labgates.repeats; print(*{m.split('.')[0] for m in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "numba", "torch", "pytest"} & set(loaded)

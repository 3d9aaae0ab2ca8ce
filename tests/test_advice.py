"""Do what the broken demo's findings say, and the gates turn green.

The advice on alignment and tiling is followed in those families' own tests.
"""

import json
import shutil
import sys

import pytest
import yaml

from pytest_labgates.cli import main
from pytest_labgates.demo import repeats


@pytest.fixture
def advised(demo, lab):
    """`advised(result, words)` is the subject of a result whose advice has those words."""
    source, run = demo(broken=True)
    shutil.copytree(source, lab, dirs_exist_ok=True)
    document = yaml.safe_load((source / "labgates.yaml").read_text())

    def subject(result, words):
        assert words in run[result]["findings"][0]["message"]
        return document[result.partition(".")[0]][run[result]["subject"]]

    return subject


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_atomics(advised, lab, run_gates, monkeypatch):
    monkeypatch.delitem(sys.modules, "demo_atomics", raising=False)
    training = advised("atomics.repeatable[training]", "Allocate zeros")
    edit(lab / "demo_atomics.py", "torch.empty", "torch.zeros")
    circuit = advised("atomics.bound[circuit]", "make each update one atomic operation")
    edit(lab / "demo_atomics.py", "out[index] += values", "out.index_add_(0, index, values)")
    relay = advised("atomics.graph[relay]", "Correct it")
    edit(lab / "relay/edges.csv", "c,d,\n", "c,d,-0.7\n")
    aggregation = advised("atomics.budget[aggregation]", "raise `max_error`") | {"max_error": 0.03}
    subjects = {"a": training, "b": circuit, "c": relay, "d": aggregation}
    run = run_gates({"atomics": subjects}, "-m", "not gpu")
    assert run.exit_code == 0, run.output


def test_repeats_and_reports(advised, lab, run_gates, tmp_path):
    grid = advised("repeats.complete[decode-grid]", "Run it")
    advised("repeats.cv[decode-grid]", "measure the cell afresh")
    kernels = advised("repeats.regression[kernels]", "accept it with a waiver")
    training = advised("reports.schema[training]", "Correct the file")
    shutil.rmtree(lab / "benchmarks/decode")
    (tmp_path / "afresh").mkdir()
    repeats.build(tmp_path / "afresh", broken=False)
    shutil.copytree(tmp_path / "afresh/benchmarks/decode", lab / "benchmarks/decode")
    (lab / "training/seed-2.json").write_text(json.dumps({"steps": 4000, "final_loss": 2.3}))
    waiver = {
        "result": "repeats.regression[kernels]",
        "where": "op=softmax size=8192 *",
        "reason": "A safer softmax",
        "expires": "2099-03-31",
    }
    sections = {"repeats": {"grid": grid, "kernels": kernels}, "reports": {"training": training}}
    run = run_gates(sections | {"waivers": [waiver]})
    assert (run.exit_code, run[waiver["result"]]["status"]) == (0, "waived"), run.output


@pytest.mark.parametrize(
    ("result", "rows_left"),
    [("audio.scan[speech]", 35), ("audio.labels[noise]", 11), ("audio.disjoint[held-out]", 2)],
)
def test_audio(demo, run_gates, tmp_path, monkeypatch, result, rows_left):
    source, broken = demo(broken=True)
    assert "`labgates clean`" in broken[result]["findings"][0]["message"]
    monkeypatch.chdir(source.parent)
    copy, name = tmp_path / "copy", broken[result]["subject"]
    assert main(["clean", "lab", name, f"--output={copy}"]) == 0
    run = run_gates(yaml.safe_load((copy / "labgates.yaml").read_text()), root=copy)
    assert run.exit_code == 0, run.output
    assert f"{rows_left} of {rows_left} clips decode" in run[f"audio.decode[{name}]"]["summary"]

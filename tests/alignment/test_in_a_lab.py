"""The family in a lab: the demo, discovery, charts and waivers."""

import json

import pytest

from pytest_labgates.alignment import FAMILY
from pytest_labgates.core.lab import Lab
from pytest_labgates.demo import alignment as demo
from pytest_labgates.discovery import discover
from tests.alignment.formats.test_dynamo import ROWS, lines, recorder, trace


def test_the_demo_passes_and_draws_its_pictures(lab, run_gates):
    run = run_gates({"alignment": dict(demo.build(lab, broken=False).subjects)})
    assert (run.exit_code, len(run.statuses)) == (0, 8)
    drawn = {
        result["id"]: [
            type(chart).__name__ for chart in FAMILY.charts(result["gate"], result["evidence"])
        ]
        for result in run.report["results"]
    }
    assert {key: kinds for key, kinds in drawn.items() if kinds} == {
        "alignment.correlation[lockstep]": ["Plot"],
        "alignment.groups[serving]": ["Plot"],
        "alignment.straggler[training]": ["Timeline", "Bars"],
    }


def test_the_broken_demo_fails_every_gate(lab, run_gates):
    section = demo.build(lab, broken=True)
    run = run_gates({"alignment": dict(section.subjects)})
    assert {result.partition("[")[0] for result in section.planted} == set(FAMILY.gate_names)
    for result, code in section.planted.items():
        assert run.statuses[result] == "fail"
        assert code in run.codes(result)
    (plot,) = FAMILY.charts(
        "alignment.correlation", run["alignment.correlation[lockstep]"]["evidence"]
    )
    assert [series.name for series in plot.series if series.red] == ["rank 2"]
    timeline, bars = FAMILY.charts(
        "alignment.straggler", run["alignment.straggler[training]"]["evidence"]
    )
    assert [name for name, spans in timeline.lanes.items() if spans[0].red] == ["rank 1"]
    assert [(bar.label, round(bar.value)) for bar in bars.bars if bar.red] == [("rank 1", 8)]


@pytest.mark.parametrize(("rank", "status"), [(2, "waived"), (1, "fail")])
def test_a_waiver_covers_one_rank(lab, run_gates, rank, status):
    result = "alignment.correlation[lockstep]"
    waiver = {"result": result, "where": f"* rank {rank}*", "reason": "x", "expires": "2999-01-01"}
    subjects = dict(demo.build(lab, broken=True).subjects)
    assert run_gates({"alignment": subjects, "waivers": [waiver]}).statuses[result] == status


def test_discovery_finds_captures_and_marks_its_guesses(lab):
    files = {
        "sglang.jsonl": lines(map(recorder, ROWS)),
        "run/rank1.jsonl": lines(row for row in ROWS if row["dp_rank"] == 1),
        "run/rank3.jsonl": lines(row | {"dp_rank": 3} for row in ROWS if row["dp_rank"] == 0),
        "run/ranking.jsonl": json.dumps({"name": "no capture"}).encode(),
        "fpm.7.000000.jsonl": lines(map(trace, ROWS[:9])),
        "fpm.7.000001.jsonl": lines(map(trace, ROWS[9:])),
        "sampled.jsonl": lines(trace(row, "sampled") for row in ROWS),
        "junk.parquet": b"PAR1",
        "junk.jsonl.gz": b"\xff\xfe",
    }
    (lab / "run").mkdir()
    for name, content in files.items():
        (lab / name).write_bytes(content)
    found = {subject.name: subject for subject in discover(Lab(lab)).found["alignment"]}
    assert "DYN_FPM_MODE=full" in found.pop("sampled").lacks
    assert {name: list(subject.settings.values())[:3] for name, subject in found.items()} == {
        "sglang": ["sglang.jsonl", "sglang", 2],
        "run": [["run/rank1.jsonl", "run/rank3.jsonl"], "vllm", [1, 3]],
        "fpm.7": ["fpm.7.*.jsonl", "vllm", 2],
    }
    assert set(found["run"].guesses) == {"backend", "ranks", "clock"}

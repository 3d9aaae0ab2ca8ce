"""The family in a lab: the demo and its charts."""

import gzip
import json
from pathlib import Path

import pytest

from pytest_labgates.alignment import FAMILY, Settings, find_straggler, open_capture
from pytest_labgates.alignment.capture import records
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor
from pytest_labgates.demo import alignment as demo
from tests.alignment.gpu_job import data_parallel
from tests.alignment.helpers import as_json, codes, measured


def test_the_broken_demo_plants_a_fault_for_every_gate_and_they_are_drawn(lab):
    section = demo.build(lab, broken=True)
    assert {result.partition("[")[0] for result in section.planted} == set(FAMILY.gate_names)
    for gate, subject, rank in [
        ("correlation", "lockstep", "rank 2"),
        ("straggler", "training", "rank 1"),
    ]:
        result = measured(lab, section.subjects[subject])[f"alignment.{gate}"]
        assert section.planted[f"alignment.{gate}[{subject}]"] in codes(result)
        chart, *_ = FAMILY.charts(f"alignment.{gate}", as_json(result, gate))
        strips = chart.strips
        assert [strip.label for strip in strips if strip.note] == [rank]
        assert max(strips, key=lambda strip: sum(strip.values)).label == rank


@pytest.mark.parametrize("release", ["v1", "v0.2"])
def test_the_evidence_of_a_stored_report_is_still_drawn(release):
    stored = Path(__file__).parents[1] / "stored" / release / "report.json.gz"
    results = json.loads(gzip.decompress(stored.read_bytes()))["results"]
    own = [r for r in results if r["gate"].startswith("alignment.") and r["evidence"]]
    assert [chart for result in own for chart in FAMILY.charts(result["gate"], result["evidence"])]


def test_traces_read_through_an_executor_give_the_same_verdict(lab, monkeypatch):
    monkeypatch.setattr(records, "PARALLEL_BYTES", 0)
    data_parallel([0, 0.02, 0, 0]).save(lab)
    settings = Settings(capture="*.json", ranks=4)
    with open_executor(2) as executor:
        parallel = find_straggler(open_capture(Lab(lab), settings), executor)
    assert parallel == find_straggler(open_capture(Lab(lab), settings))

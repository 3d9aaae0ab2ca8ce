"""What users stored with an earlier release still opens. Add to `stored/`, and never edit it."""

import gzip
import json
from pathlib import Path

import pytest

from pytest_labgates.cli import main
from pytest_labgates.config import configure
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.yaml_file import read_yaml
from pytest_labgates.demo import repeats

V1 = Path(__file__).parent / "stored" / "v1"
REPORT = gzip.decompress((V1 / "report.json.gz").read_bytes())


@pytest.mark.parametrize(
    ("profile", "left_out"), [(None, ()), ("pr", ("alignment.", "audio.scan[speech]"))]
)
def test_a_configuration_gives_the_results_that_it_gave(lab, profile, left_out):
    document = read_yaml(LabFile.at(V1 / "labgates.yaml", "labgates.yaml"))
    configuration = configure(Lab(lab), document, "labgates.yaml", profile)
    then = {
        result for result in json.loads(REPORT)["configured"] if not result.startswith(left_out)
    }
    assert then <= set(configuration.result_ids())
    assert [waiver.code for waiver in configuration.waivers] == ["missing_cell"]


def test_a_report_is_merged_and_drawn_whole(tmp_path):
    (tmp_path / "report.json").write_bytes(REPORT)
    assert main(["merge", str(tmp_path / "out"), str(tmp_path)]) == 1
    merged = json.loads((tmp_path / "out" / "report.json").read_text())
    for then, now in zip(json.loads(REPORT)["results"], merged["results"], strict=True):
        assert then["status"] == "skipped" or now == then | {"artifacts": {}}
    assert "<svg" in (tmp_path / "out" / "report.html").read_text()


def test_a_report_serves_as_a_baseline(lab, run_gates):
    serving = repeats.build(lab, broken=False).subjects["serving"]
    (lab / serving["baseline"]).write_bytes(REPORT)
    result = run_gates({"repeats": {"serving": serving}})["repeats.regression[serving]"]
    assert (result["status"], result["evidence"]["cells_compared"]) == ("pass", 6)

"""What users stored with each release still opens. Add to `stored/`, and never edit it."""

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

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(folder.name for folder in STORED.iterdir()))
def release(request):
    return STORED / request.param


@pytest.fixture
def report(release):
    return gzip.decompress((release / "report.json.gz").read_bytes())


@pytest.mark.parametrize(
    ("profile", "left_out"), [(None, ()), ("pr", ("alignment.", "audio.scan[speech]"))]
)
def test_a_configuration_gives_the_results_that_it_gave(lab, release, report, profile, left_out):
    document = read_yaml(LabFile.at(release / "labgates.yaml", "labgates.yaml"))
    configuration = configure(Lab(lab), document, "labgates.yaml", profile)
    then = {
        result for result in json.loads(report)["configured"] if not result.startswith(left_out)
    }
    assert then <= set(configuration.result_ids())
    assert [waiver.code for waiver in configuration.waivers] == ["missing_cell"]


def test_a_report_is_merged_and_drawn_whole(tmp_path, report):
    (tmp_path / "report.json").write_bytes(report)
    assert main(["merge", str(tmp_path / "out"), str(tmp_path)]) == 1
    merged = json.loads((tmp_path / "out" / "report.json").read_text())
    for then, now in zip(json.loads(report)["results"], merged["results"], strict=True):
        assert then["status"] == "skipped" or now == then | {"artifacts": {}}
    page = (tmp_path / "out" / "report.html").read_text()
    assert ("<svg" in page, "could not be drawn" in page) == (True, False)


def test_a_report_serves_as_a_baseline(lab, run_gates, report):
    serving = repeats.build(lab, broken=False).subjects["serving"]
    (lab / serving["baseline"]).write_bytes(report)
    result = run_gates({"repeats": {"serving": serving}})["repeats.regression[serving]"]
    assert (result["status"], result["evidence"]["cells_compared"]) == ("pass", 6)

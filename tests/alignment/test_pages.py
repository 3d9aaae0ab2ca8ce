"""The examples of docs/alignment.md do what it says, and so does the advice of the broken demo."""

import pyarrow as pa
import pytest
import yaml

from pytest_labgates.demo import alignment as demo
from pytest_labgates.demo.alignment_training import simulate_job, write_logs
from tests.alignment.capture.test_engines import engine
from tests.alignment.formats.test_dynamo import lines, trace
from tests.alignment.helpers import discovered, measured
from tests.docs import blocks

PAGE = "docs/alignment.md"


@pytest.mark.parametrize(("folder", "block"), [("traces", 0), ("dumps", 1)])
def test_the_broken_demo_says_what_the_page_shows(lab, folder, block):
    demo.build(lab, broken=True)
    (subject,) = discovered(lab / folder)
    *_, last = measured(lab / folder, subject.settings).values()
    for line in blocks(PAGE, "text")[block].splitlines():
        assert line in f"{last.summary} {last.findings[0].message}"


def test_the_configurations_and_the_sound_demo_have_no_finding(lab):
    subjects = dict(demo.build(lab, broken=False).subjects)
    (lab / "logs").mkdir()
    write_logs(simulate_job(2, late={1: 0.008}), lab / "logs")
    assert (lab / "logs/rank0.csv").read_text().startswith(blocks(PAGE, "text")[2])
    write_logs(simulate_job(2), lab / "logs")
    both = pa.concat_tables([engine("a", 2), engine("b", 2, seed=1)])
    (lab / "fpm.0.jsonl").write_bytes(lines(map(trace, both.to_pylist())))
    documented = [yaml.safe_load(text)["alignment"] for text in blocks(PAGE, "yaml")]
    for section in [subjects, *documented]:
        for subject in section.values():
            assert [
                result.summary for result in measured(lab, subject).values() if result.findings
            ] == []


def test_the_advice_on_a_slip_and_a_bad_record_gives_a_pass(lab):
    subjects = demo.build(lab, broken=True).subjects
    without_backend = {k: value for k, value in subjects["lockstep"].items() if k != "backend"}
    records = (lab / "captures/serving.jsonl").read_text().splitlines(keepends=True)
    (lab / "captures/serving.jsonl").write_text("".join(records[:500] + records[501:]))
    for subject in (without_backend, subjects["serving"]):
        assert {result.status for result in measured(lab, subject).values()} == {"pass"}

"""The examples of docs/alignment.md do what it says."""

import subprocess

import pyarrow as pa
import yaml

from pytest_labgates.demo import alignment as demo
from pytest_labgates.demo.alignment_training import simulate_job, write_logs
from tests.alignment.capture.test_engines import engine
from tests.alignment.formats.test_dynamo import lines, trace
from tests.conftest import LABGATES
from tests.docs import blocks

PAGE = "docs/alignment.md"


def test_the_five_minute_path(lab, run_gates):
    configuration = blocks(PAGE, "yaml")[0]
    log, verdict = blocks(PAGE, "text")
    (lab / "labgates.yaml").write_text(configuration)
    (lab / "logs").mkdir()
    write_logs(simulate_job(2, late={1: 0.008}), lab / "logs")
    assert (lab / "logs/rank0.csv").read_text().startswith(log)
    done = subprocess.run(
        [LABGATES, "run", "."], cwd=lab, capture_output=True, text=True, check=False
    )
    assert (done.returncode, verdict.strip() in done.stdout) == (1, True)
    write_logs(simulate_job(2), lab / "logs")
    assert run_gates(yaml.safe_load(configuration)).exit_code == 0


def test_the_other_configurations_pass(lab, run_gates):
    demo.build(lab, broken=False)
    both = pa.concat_tables([engine("a", 2), engine("b", 2, seed=1)])
    (lab / "fpm.0.jsonl").write_bytes(lines(map(trace, both.to_pylist())))
    for configuration in blocks(PAGE, "yaml")[1:]:
        assert run_gates(yaml.safe_load(configuration)).exit_code == 0

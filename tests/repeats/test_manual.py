"""The commands, configurations and workflows of the pages on repeats do what those say."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

from pytest_labgates.cli import main
from pytest_labgates.repeats import check_complete
from tests.docs import ROOT, blocks
from tests.repeats.support import lines

PAGE = "docs/repeats.md"
RUN_SH = """#!/bin/sh
printf 'op,cpu,ms\\nsort,x,%s.0%s\\nsum,x,5.0%s\\n' "$(cat sort_ms)" "$2" "$2" > "$1/run$2.csv"
"""


def test_the_five_minute_path(lab, write, monkeypatch, capsys):
    monkeypatch.chdir(lab)
    old, new, cured = blocks(PAGE, "csv")
    write("main.csv", old)
    for table, session in zip((new, cured), blocks(PAGE, "console"), strict=True):
        write("branch.csv", table)
        command, _, printed = session.partition("\n")
        code = main(shlex.split(command)[2:])
        assert capsys.readouterr().out.split() == printed.split()
        assert code == int("FAIL" in printed)


def test_the_five_minute_configuration_is_red_and_then_green(write, run_gates):
    old, *tables = blocks(PAGE, "csv")
    write("main.csv", old)
    for table, code in zip(tables, (1, 0), strict=True):
        write("branch.csv", table)
        assert run_gates(yaml.safe_load(blocks(PAGE, "yaml")[0])).exit_code == code


def test_the_configurations_for_vllm_and_sglang_read_their_results(grid, write):
    (text,) = [block for block in blocks(PAGE, "yaml") if "vllm-serve" in block]
    rows = []
    for run in (1, 2):
        measured = "avg_latency tokens_per_second output_throughput mean_ttft_ms median_ttft_ms "
        measured += "mean_tpot_ms median_decode_latency prefill_latency"
        fixed = "num_requests total_num_tokens model_id num_prompts completed batch_size input_len "
        fixed += "output_len dataset_name request_rate max_concurrency random_input_len "
        row = dict.fromkeys(measured.split(), run) | dict.fromkeys(fixed.split(), 8)
        rows.append(row | {"random_output_len": 8, "latencies": [1, 2], "run_name": f"a_run{run}"})
        for name in ("latency/b8-run", "throughput/run", "serve/c8/run", "sweep/a/b/run="):
            write(f"{name}{run}.json", rows[-1])
    for name in ("one_batch.jsonl", "serving.jsonl"):
        write(name, lines(*rows))
    for name, subject in yaml.safe_load(text)["repeats"].items():
        assert check_complete(grid(**subject)).status == "pass", name


def test_the_python_example_runs(lab, write, monkeypatch, capsys):
    monkeypatch.chdir(lab)
    write("main.csv", blocks(PAGE, "csv")[0])
    exec(*blocks(PAGE, "python"), {})
    assert capsys.readouterr().out.startswith("pass 2 of 2 cells stable")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["benchmarks-in-turn.yml", "benchmarks-stored.yml"])
@pytest.mark.parametrize(("ms", "code"), [(10, 0), (13, 1)])
def test_a_workflows_scripts_judge_the_first_pull_request(lab, write, name, ms, code):
    """The base commit has no benchmarks yet, and nothing is stored."""
    text = (ROOT / "docs/examples" / name).read_text()
    subject = textwrap.dedent("".join(re.findall(r"^#(   .*\n)", text, re.M)))
    write("labgates.yaml", f"version: 1\n{subject}")
    (lab / write("benchmarks/run.sh", RUN_SH)).chmod(0o755)
    write("base/sort_ms", "10")
    write("sort_ms", str(ms))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    steps = yaml.safe_load(text)["jobs"]["benchmarks"]["steps"]
    script = "\n".join(step["run"] for step in steps if "name" in step)
    done = subprocess.run(["bash", "-ec", script], cwd=lab, env=os.environ | {"PATH": path})
    assert done.returncode == code
    assert ("regressed" in (lab / "labgates-report/summary.md").read_text().split("`")) == code

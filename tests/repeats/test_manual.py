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
from pytest_labgates.output.report import Report
from pytest_labgates.output.results import result_of
from pytest_labgates.repeats import check_complete, measure_cv, measure_regression
from tests.docs import ROOT, blocks
from tests.repeats.support import git, lines

PAGE = "docs/repeats.md"
BENCH = """import os, sys
if "--output" in sys.argv:
    with open(sys.argv[-1], "w") as file:
        print("ms", 10 + os.getpid() % 997 / 1e4, sep="\\n", file=file)
"""
RUN_SH = """#!/bin/sh
[ $# = 2 ] && file="$1/run$2.csv" || file="$1"
printf 'op,cpu,ms\\nsort,x,%s.0%s\\n' "$(cat sort_ms)" "$(($$ % 997))" > "$file"
"""


@pytest.fixture
def checkout(lab, write, monkeypatch):
    """A repository with the files that the page names."""
    monkeypatch.chdir(lab)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    write("bench.py", BENCH)
    write("sort_ms", "10")
    for name, time in (("old", 1), ("new", 1.01)):
        write(f"{name}.json", {"results": [{"command": "x", "times": [time, time * 1.003]}]})
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "first"]):
        git(lab, *words)


@pytest.mark.slow
def test_the_commands_run(checkout, grid, write, capsys):
    """Those that time something get few repeats, and any verdict."""
    result = result_of("repeats.cv", "s", measure_cv(grid(files="new.json", format="hyperfine")))
    for day in ("monday", "tuesday"):
        write(f"{day}/report.json", Report({}, [result.id], [result], finished=True).to_json())
    for command in "".join(blocks(PAGE, "console")).splitlines():
        words = shlex.split(command)[2:]
        if {"--base", "--run"} & set(words):
            assert main([*words, "--max-repeats=2"]) in (0, 1)
            assert "all   seconds" in capsys.readouterr().out
        else:
            assert main(words) == 0, command


@pytest.mark.slow
def test_the_configuration_with_a_command_passes(checkout, grid):
    subject = yaml.safe_load(blocks(PAGE, "yaml")[0])["repeats"]["kernels"]
    cells = measure_regression(grid(**subject, warmup=0), "kernels").evidence.cells
    assert [(cell.status, cell.max_regression_pct) for cell in cells] == [("pass", 10), ("pass", 5)]


def test_the_configurations_with_files_read_their_results(grid, write):
    rows = []
    for run in (1, 2):
        cell = dict.fromkeys(["batch_size", "input_len", "output_len"], 8)
        measured = dict.fromkeys(
            ["output_throughput", "mean_ttft_ms", "median_decode_latency"], run
        )
        rows.append(cell | measured | {"run_name": f"a_run{run}"})
        write(f"sweep/a/run={run}.json", rows[-1])
        saved = {"benchmarks": [{"fullname": "t", "stats": {"median": run}}]}
        write(f".benchmarks/Linux/000{run}_a.json", saved)
        step = {"slowest_rank_execute_mean_ms": run, "component_rank_mean_ms": {"moe": 1}}
        for name in (f"tp{tp}-b{batch}" for tp in (2, 4) for batch in (2, 4, 6, 8)):
            write(f"decode/{name}-r{run}.json", {"rank_summary": step})
    write("one_batch.jsonl", lines(*rows))
    for block in blocks(PAGE, "yaml"):
        for name, subject in yaml.safe_load(block)["repeats"].items():
            assert "command" in subject or check_complete(grid(**subject)).status == "pass", name


def test_the_python_example_runs(checkout, capsys):
    exec(*blocks(PAGE, "python"), {})
    assert capsys.readouterr().out.startswith("pass 1 of 1 cell stable")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ms", "code"),
    [("in-turn", 10, 0), ("in-turn", 13, 1), ("stored", 13, 1)],
)
def test_a_workflows_scripts_judge_the_first_pull_request(checkout, lab, write, name, ms, code):
    """The base commit has no benchmarks yet, and nothing is stored."""
    text = (ROOT / f"docs/examples/benchmarks-{name}.yml").read_text()
    subject = textwrap.dedent("".join(re.findall(r"^#(   .*\n)", text, re.M)))
    write("labgates.yaml", f"version: 1\n{subject}")
    (lab / write("benchmarks/run.sh", RUN_SH)).chmod(0o755)
    write("base/sort_ms", "10")
    write("sort_ms", str(ms))
    git(lab, "commit", "--allow-empty", "-qam", "the test merge")
    workflow = yaml.safe_load(text)
    assert "merge_group" in workflow[True]  # YAML reads the key `on` as true.
    steps = workflow["jobs"]["benchmarks"]["steps"]
    script = "\n".join(step["run"] for step in steps if "name" in step)
    summary = lab / ("summary.md" if name == "in-turn" else "labgates-report/summary.md")
    given = {"BASE": "HEAD^1", "GITHUB_WORKSPACE": lab, "GITHUB_STEP_SUMMARY": lab / "summary.md"}
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=os.environ | given)
    assert (done.returncode, "regressed" in summary.read_text().split("`")) == (code, code)

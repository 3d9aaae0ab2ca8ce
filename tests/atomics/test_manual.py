"""The examples on the family's page do what the page says."""

import re
import runpy

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import save_file

from pytest_labgates.atomics import (
    Settings,
    check_bound,
    check_budget,
    check_divergence,
    open_graph,
)
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.yaml_file import read_yaml
from pytest_labgates.demo import atomics as demo
from tests.docs import ROOT, blocks

PAGE = "docs/atomics.md"
KERNELS, PYG, *EXAMPLES = blocks(PAGE, "python")
FIRST, GATES, TWO_RUNS = blocks(PAGE, "yaml")


@pytest.mark.slow
def test_the_five_minute_path_is_red_and_then_cured(lab, run_gates, monkeypatch):
    monkeypatch.chdir(lab)
    (lab / "kernels.py").write_text(KERNELS)
    runpy.run_path("kernels.py", run_name="__main__")
    run = run_gates(yaml.safe_load(FIRST))
    (console,) = blocks(PAGE, "console")
    shown = " ".join(run.output.split())
    assert run.exit_code == 1
    lines = [" ".join(line.strip(" …").split()) for line in console.splitlines()[2:]]
    assert [line for line in lines if line not in shown] == []
    (cure,) = re.findall("Replace its body with `(.*?)`", (ROOT / PAGE).read_text())
    (lab / "kernels.py").write_text(KERNELS.replace("out[index] += values", cure))
    assert run_gates(yaml.safe_load(FIRST)).exit_code == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "example",
    [pytest.param(PYG, marks=pytest.mark.slow), *EXAMPLES],
    ids=["pyg", "experts", "embedding", "numpy"],
)
def test_each_python_example_holds(example):
    torch.manual_seed(0)
    exec(example, {})


def subjects(lab, text):
    (lab / "example.yaml").write_text(text)
    section = read_yaml(Lab(lab).file("example.yaml"))["atomics"]
    return [open_graph(Lab(lab), Settings(**subject)) for subject in section.values()]


def test_each_configuration_passes_on_the_files_that_it_names(lab, monkeypatch):
    monkeypatch.syspath_prepend(lab)
    demo.build(lab, broken=False)
    (two_runs,) = subjects(lab, TWO_RUNS)
    assert "explained by rounding" in check_divergence(two_runs).summary

    (lab / "runs").mkdir()
    (lab / "circuit/spikes.parquet").rename(lab / "runs/spike-events.parquet")
    (lab / "circuit").rename(lab / "connectome")
    (lab / "demo_atomics.py").rename(lab / "my_kernels.py")
    values = torch.tensor(np.random.default_rng(0).normal(size=(60, 4))).float()
    run = {
        "index": torch.arange(60) // 6,
        "values": values,
        "recorded": values.view(10, 6, 4).mean(1),
    }
    (lab / "gnn").mkdir()
    save_file(run, lab / "gnn/run.safetensors")
    circuit, aggregation = subjects(lab, GATES)
    judged = [check_bound(circuit), check_budget(circuit), check_bound(aggregation)]
    assert [measurement.findings for measurement in judged] == [[], [], []]

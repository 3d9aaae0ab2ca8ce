"""The examples on the family's page do what the page says."""

import re
import runpy

import pytest
import torch
import yaml

from pytest_labgates.atomics import (
    Function,
    Settings,
    check_bound,
    check_divergence,
    check_function,
    open_graph,
)
from pytest_labgates.core.lab import Lab
from pytest_labgates.demo import atomics as demo
from tests.docs import ROOT, blocks

PAGE = "docs/atomics.md"
STEP, KERNELS, RECORDED = blocks(PAGE, "python")
TRAINING, FIRST, TWO_RUNS = blocks(PAGE, "yaml")


@pytest.mark.slow
def test_the_kernel_is_red_and_then_cured(lab, run_gates, monkeypatch):
    monkeypatch.chdir(lab)
    (lab / "kernels.py").write_text(KERNELS)
    runpy.run_path("kernels.py", run_name="__main__")
    run = run_gates(yaml.safe_load(FIRST))
    (console,) = blocks(PAGE, "console")
    shown = " ".join(run.output.split())
    assert run.exit_code == 1
    lines = [" ".join(line.strip(" …").split()) for line in console.splitlines()[2:]]
    assert [line for line in lines if line not in shown] == []
    (cure,) = re.findall("With `(.*?)`, the run is green", (ROOT / PAGE).read_text())
    (lab / "cured_kernels.py").write_text(KERNELS.replace("out[index] += values", cure))
    cured = settings_of(FIRST.replace("kernels:", "cured_kernels:"))
    assert check_bound(open_graph(Lab(lab), cured)).status == "pass"


@pytest.mark.parametrize("example", [STEP, RECORDED], ids=["step", "recorded"])
def test_each_python_example_holds(example):
    torch.manual_seed(0)
    exec(example, {})


def settings_of(text):
    (keys,) = yaml.safe_load(text)["atomics"].values()
    return Settings(**keys)


def test_each_configuration_passes_on_the_demos_files(lab, monkeypatch):
    monkeypatch.syspath_prepend(lab)
    demo.build(lab, broken=False)
    two_runs = open_graph(Lab(lab), settings_of(TWO_RUNS))
    assert "explained by rounding" in check_divergence(two_runs).summary
    assert check_function(Function(Lab(lab), settings_of(TRAINING))).findings == []

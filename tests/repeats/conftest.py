import json

import numpy as np
import pytest

from pytest_labgates.cli import main
from pytest_labgates.core.lab import Lab
from pytest_labgates.repeats import Settings, open_grid


@pytest.fixture
def write(lab):
    """`write("a.json", {...})`. Text and bytes are written as they are."""

    def write(name, content):
        path = lab / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.fixture
def grid(lab):
    return lambda **settings: open_grid(Lab(lab), Settings(**settings))


@pytest.fixture
def write_runs(lab, write):
    """Replace the lab's runs: `write_runs(a=[1, 2])`. A repeat is a value of `ms`, or a record."""

    def write_runs(**cells):
        for path in lab.glob("runs/*"):
            path.unlink()
        for cell, repeats in cells.items():
            for number, repeat in enumerate(repeats, 1):
                record = repeat if isinstance(repeat, dict) else {"ms": repeat}
                write(f"runs/{cell}-{number}.json", {"pid": number} | record)
        return {"files": "runs/{c}-{repeat}.json", "metrics": ["ms"]}

    return write_runs


@pytest.fixture
def one_cell(grid, write_runs):
    """The grid of the one cell `c=a`."""
    return lambda *repeats, **settings: grid(**write_runs(a=repeats) | settings)


@pytest.fixture
def compare(lab, monkeypatch, capsys):
    """`labgates compare` in the lab: its exit code and output."""
    monkeypatch.chdir(lab)
    return lambda *words: (main(["compare", *map(str, words)]), "".join(capsys.readouterr()))


@pytest.fixture
def write_suite(write):
    """Five runs of a suite as CSV files. `slower` maps a cell to its factor."""
    random = np.random.default_rng(0)

    def write_suite(side, cells=30, noise=0.03, slower=None, factor=1.0):
        times = 10 * factor * np.exp(random.normal(0, noise, (5, cells)))
        for cell, own in (slower or {}).items():
            times[:, cell] *= own
        for run, row in enumerate(times, 1):
            rows = "".join(f"op{cell},{ms}\n" for cell, ms in enumerate(row))
            write(f"{side}/run{run}.csv", f"op,ms\n{rows}")
        return {
            "files": "pr/run{repeat}.csv",
            "baseline_files": "main/run{repeat}.csv",
            "cell_by": ["op"],
            "metrics": {"ms": {"better": "lower"}},
        }

    return write_suite

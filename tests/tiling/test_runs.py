"""The gates through pytest: on the shared lab, on the demo, and on a production step loop."""

import gzip
import importlib.util
import json
import subprocess
import sys

import pytest
import yaml

from pytest_labgates.core.charts import Bars, Heatmap, Images, Plot, Table
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.demo import tiling as demo
from pytest_labgates.tiling import (
    FAMILY,
    Settings,
    measure_geometry,
    measure_isolation,
    measure_parity,
    open_decoder,
)
from tests.docs import ROOT
from tests.tiling.support import SHAPE

LOCAL = {"decoder": "tests.tiling.models:local", "latent_shape": SHAPE}
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

CONTRACTS = """
from types import SimpleNamespace as Record
LoopResult = ResourceRequest = StepResult = WorkPlan = Record
class Done: ...
def LoopState(**fields): return Record(scratch={}, step_idx=0, **fields)
def ShapeSignature(kind, dims): return kind, dims
"""
OWN_GATES = """
import pytest

@pytest.mark.gate("tiling.own_settings")
def test_settings(tiled_decoder):
    assert tiled_decoder.settings.tile_rows == [4]

@pytest.mark.gate("tiling.own_pictures")
def test_pictures(tiled_decoder):
    assert (tiled_decoder.tiled()["tile_rows=4"] == tiled_decoder.oneshot()).all()
"""
FACTORY = """
from types import SimpleNamespace
from runtime.recipes.video.vae_tile_loop import VAETileLoop
def loop(): return VAETileLoop(loop_id="vae", cost=SimpleNamespace(predict=float), tile_rows=3)
"""


@pytest.fixture
def run_shared(shared, lab, run_gates):
    def run(name):
        (lab / "lab_models.py").symlink_to(shared / "lab/lab_models.py")
        section = yaml.safe_load((shared / "lab" / name).read_text())["tiling"]
        expected = yaml.safe_load((shared / "lab/expected.yaml").read_text())[name]["status"]
        expected = {key: status for key, status in expected.items() if key.startswith("tiling.")}
        result = run_gates({"tiling": section})
        assert expected
        assert expected.items() <= result.statuses.items()
        return result

    return run


@needs_torch
@pytest.mark.slow
def test_the_sound_lab_passes(run_shared):
    run = run_shared("labgates.yaml")
    assert run.exit_code == 0
    assert run["tiling.parity[bands]"]["evidence"]["max_abs_error"] == 0


@needs_torch
@pytest.mark.slow
def test_the_broken_lab_fails_for_the_right_reasons(run_shared):
    run = run_shared("broken.yaml")
    assert run["tiling.parity[short-halo]"]["evidence"]["min_halo"] == 2
    assert run["tiling.parity[group-norm]"]["evidence"]["nonlocal_modules"] == ["1 (GroupNorm)"]
    assert "Traceback" not in run.output


def test_a_production_loop_runs_unchanged(shared, lab, run_gates):
    for folder in ("runtime/loop", "runtime/recipes/video"):
        (lab / folder).mkdir(parents=True)
    (lab / "runtime/_enums.py").write_text("class WorkUnitKind: VAE_TILE = 'vae_tile'")
    (lab / "runtime/loop/contracts.py").write_text(CONTRACTS)
    (lab / "runtime/recipes/video/vae_tile_loop.py").symlink_to(
        shared / "reference/vae_tile_loop.py"
    )
    (lab / "serving.py").write_text(FACTORY)
    run = run_gates({"tiling": {"loop": {**LOCAL, "loop": "serving:loop"}}})
    assert list(run.statuses.values()) == ["pass"] * 3


def test_red_results_have_pictures(opened):
    def drawn(gate, measurement):
        return list(FAMILY.charts(gate, json.loads(schemas.to_json(measurement.evidence))))

    charts = drawn("tiling.parity", measure_parity(opened(tiler="darker_spot")))
    assert [type(chart) for chart in charts] == [Images, Images, Table, Plot, Heatmap]
    assert [row[0] for row in charts[2].rows] == ["one-shot", "tests.tiling.models:darker_spot"]
    assert charts[4].row_seams == [16 / 56, 32 / 56, 48 / 56]
    (bars,) = drawn("tiling.isolation", measure_isolation(opened(loop="KeepsThePlan")))
    assert [bar.label for bar in bars.bars if not bar.red] == ["serial"]


@pytest.mark.parametrize(
    ("name", "mistake", "cure"),
    [
        ("blend", "ramp=False", "ramp=True"),
        ("small", "latent.shape[-2] - TILE + 1", "max(latent.shape[-2] - TILE + 1, 1)"),
        ("threads", "    _queue.clear()", "    _queue = []"),
    ],
)
def test_the_broken_demos_advice_makes_it_green(lab, monkeypatch, name, mistake, cure):
    monkeypatch.setattr(sys, "path", list(sys.path))
    subject = open_decoder(Lab(lab), Settings(**demo.build(lab, broken=True).subjects[name]))
    code = lab / "demo_tiling.py"
    code.write_text(code.read_text().replace(mistake, cure))
    try:
        for gate in (measure_parity, measure_geometry, measure_isolation):
            assert not gate(subject).findings
    finally:
        del sys.modules["demo_tiling"]


def test_importing_the_family_loads_nothing_heavy():
    code = "import sys, pytest_labgates.tiling; print({'torch', 'numba'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_fixture_loads_nothing_until_an_own_gate_uses_it(lab, run_gates):
    (lab / "own.py").write_text(OWN_GATES)
    subjects = {
        "sound": {**LOCAL, "tile_rows": [4]},
        "absent": {"decoder": "absent:build", "latent_shape": SHAPE, "tile_rows": [4]},
    }
    run = run_gates({"tiling": subjects, "gates": ["own.py"]}, "-k", "own")
    assert run["tiling.own_pictures[sound]"]["status"] == "pass"
    assert run["tiling.own_settings[absent]"]["status"] == "pass"
    assert run.codes("tiling.own_pictures[absent]") == {"missing_code"}


def test_the_evidence_of_the_first_release_is_drawn():
    report = json.loads(gzip.decompress((ROOT / "tests/stored/v1/report.json.gz").read_bytes()))
    results = [result for result in report["results"] if result["gate"].startswith("tiling.")]
    drawn = [c for r in results if r["evidence"] for c in FAMILY.charts(r["gate"], r["evidence"])]
    assert {type(chart) for chart in drawn} == {Heatmap, Bars}

"""The gates on the shared lab, on the demo and on a production step loop, and their charts."""

import gzip
import json
import subprocess
import sys

import pytest
import yaml

from pytest_labgates.core.charts import Bars, Heatmap, Images, Plot, Table
from pytest_labgates.core.declaration import schemas
from pytest_labgates.demo import tiling as demo
from pytest_labgates.tiling import (
    FAMILY,
    measure_isolation,
    measure_parity,
)
from tests.docs import ROOT
from tests.tiling.support import SHAPE, measured

LOCAL = {"decoder": "tests.tiling.models:local", "latent_shape": SHAPE}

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


def test_the_broken_lab_fails_for_the_right_reasons(shared, own_code):
    pytest.importorskip("torch")
    (own_code / "lab_models.py").symlink_to(shared / "lab/lab_models.py")
    subjects = yaml.safe_load((shared / "lab/broken.yaml").read_text())["tiling"]
    short, normalised = (measured(own_code, subjects[n]) for n in ("short-halo", "group-norm"))
    assert short["parity"].evidence.min_halo == 2
    assert normalised["parity"].evidence.nonlocal_modules == ["1 (GroupNorm)"]


def test_a_production_loop_runs_unchanged(shared, own_code):
    lab = own_code
    for folder in ("runtime/loop", "runtime/recipes/video"):
        (lab / folder).mkdir(parents=True)
    (lab / "runtime/_enums.py").write_text("class WorkUnitKind: VAE_TILE = 'vae_tile'")
    (lab / "runtime/loop/contracts.py").write_text(CONTRACTS)
    (lab / "runtime/recipes/video/vae_tile_loop.py").symlink_to(
        shared / "reference/vae_tile_loop.py"
    )
    (lab / "serving.py").write_text(FACTORY)
    gates = measured(lab, {**LOCAL, "loop": "serving:loop"})
    assert [gate.status for gate in gates.values()] == ["pass"] * 3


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
def test_the_broken_demos_advice_makes_it_green(own_code, name, mistake, cure):
    keys = demo.build(own_code, broken=True).subjects[name]
    code = own_code / "demo_tiling.py"
    code.write_text(code.read_text().replace(mistake, cure))
    assert all(measured(own_code, keys).values())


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

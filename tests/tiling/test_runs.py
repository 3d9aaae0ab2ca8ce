"""The gates through pytest: on the shared lab, on the demo, and on a production step loop."""

import gzip
import importlib.util
import json
import subprocess
import sys
import types

import pytest
import yaml

from pytest_labgates.core.charts import Bars, Heatmap, Images, Plot, Table
from pytest_labgates.demo import tiling as demo
from pytest_labgates.tiling import FAMILY
from tests.docs import ROOT, blocks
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
def test_the_sound_lab_passes(run_shared):
    run = run_shared("labgates.yaml")
    assert run.exit_code == 0
    assert run["tiling.parity[bands]"]["evidence"]["max_abs_error"] == 0


@needs_torch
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


@needs_torch
@pytest.mark.parametrize("broken", [False, True])
def test_the_demo_is_green_or_shows_each_planted_fault(lab, run_gates, broken):
    section = demo.build(lab, broken)
    run = run_gates({"tiling": dict(section.subjects)})
    red = {key for key, status in run.statuses.items() if status not in ("pass", "skipped")}
    assert (run.exit_code, red) == (broken, section.planted.keys())
    assert all(run.codes(key) == {code} for key, code in section.planted.items())


def test_red_results_have_pictures(lab, run_gates):
    subjects = {
        "spot": {**LOCAL, "tiler": "tests.tiling.models:darker_spot"},
        "leak": {**LOCAL, "loop": "tests.tiling.loops:KeepsThePlan"},
    }
    run = run_gates({"tiling": subjects})
    charts = {r["id"]: list(FAMILY.charts(r["gate"], r["evidence"])) for r in run.report["results"]}
    *others, heatmap = charts["tiling.parity[spot]"]
    (bars,) = charts["tiling.isolation[leak]"]
    assert [type(chart) for chart in others] == [Images, Images, Table, Plot]
    assert [row[0] for row in others[2].rows] == ["one-shot", "tests.tiling.models:darker_spot"]
    assert isinstance(heatmap, Heatmap)
    assert isinstance(bars, Bars)
    assert heatmap.row_seams == [16 / 56, 32 / 56, 48 / 56]
    assert run.artifact("tiling.parity[spot]", "error_profile").exists()


def test_the_labs_own_exception_is_shown_by_every_gate(run_gates):
    run = run_gates({"tiling": {"bug": {**LOCAL, "tiler": "tests.tiling.models:crashes"}}})
    assert list(run.statuses.values()) == ["error"] * 3
    assert run.output.count("raise KeyError") == 3


def test_importing_the_family_loads_nothing_heavy():
    code = "import sys, pytest_labgates.tiling; print({'torch', 'numba'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_five_minute_path_is_red_and_then_green(lab, run_gates, monkeypatch):
    serving, unit_test = blocks("docs/tiling.md", "python")
    subjects = yaml.safe_load(blocks("docs/tiling.md", "yaml")[0])["tiling"]
    _, result, message = blocks("docs/tiling.md", "console")[0].splitlines()
    (lab / "serving.py").write_text(serving)
    red = run_gates({"tiling": subjects})
    assert list(red.statuses.values()) == ["fail", "pass", "pass"]
    assert message in red[result]["findings"][0]["message"]

    cured = serving.replace("HALO = 0", "HALO = 1")
    (lab / "serving.py").write_text(cured)
    assert run_gates({"tiling": subjects}).exit_code == 0
    module, names = types.ModuleType("serving"), {}
    exec(cured, vars(module))
    monkeypatch.setitem(sys.modules, "serving", module)
    exec(unit_test, names)
    names["test_bands"]()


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

"""Every autoencoder class of the pinned diffusers gets a verdict, or the reason why it has none."""

import inspect
import sys

import pytest

from benchmarks.tiling_classes import CLASSES, SMALL, documented, outcomes
from pytest_labgates.tiling import measure_isolation
from pytest_labgates.tiling.gates.geometry import survey_of
from pytest_labgates.tiling.runtime import vae
from tests.docs import ROOT
from tests.tiling.support import refusal, verdict

autoencoders = pytest.importorskip("diffusers.models.autoencoders")
pytestmark = pytest.mark.slow


EVERY = dict(inspect.getmembers(autoencoders, inspect.isclass))
WITHOUT_TILING = sorted(EVERY.keys() - CLASSES.keys())


@pytest.mark.parametrize("name", ["AutoencoderKLAllegro", "AutoencoderKLCosmos", "AutoencoderDC"])
def test_a_class_that_can_tile_gets_what_the_manual_says(name, monkeypatch):
    """`python -m benchmarks.tiling_classes` tries them all."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert outcomes(name) == documented(name)


@pytest.mark.parametrize("name", WITHOUT_TILING)
def test_any_other_class_has_no_tiling_and_is_told_so(name):
    """A new class that tiles fails here, until it is added to that module and to the manual."""
    assert "use_tiling" not in inspect.getsource(EVERY[name])
    assert f"`{name}`" in (ROOT / "docs/tiling-diffusers.md").read_text()
    weightless = object.__new__(EVERY[name])
    assert refusal(lambda: vae.attributes_for(weightless, {}, name)).code == "bad_setting"


def test_two_threads_spoil_each_others_decodes_on_one_wan_vae(opened):
    keys = {"latent_shape": [1, 4, 2, 9, 1], "tile_settings": [SMALL], "threads": 2}
    isolation = measure_isolation(opened(decoder="tests.tiling.vaes:wan", **keys))
    assert verdict(isolation) == ("fail", "interference")
    assert [s.schedule for s in isolation.evidence.schedules if s.results_changed] == ["2 threads"]


def test_a_vae_that_takes_its_batch_in_slices_has_a_geometry(opened):
    keys = {"latent_shape": [2, 4, 2, 10, 2], "tile_settings": [SMALL]}
    live = opened(decoder="tests.tiling.vaes:sliced_wan", **keys).live
    assert survey_of(live, live.tilings[0]).configured.offset < 1e-4


def test_the_temporal_decoder_is_told_its_number_of_frames(opened):
    keys = {"latent_shape": [3, 4, 4, 2], "tile_rows": [2], "framework": "torch"}
    decoder = opened(decoder="tests.tiling.vaes:temporal_decoder", **keys)
    assert decoder.tiled()["tile_rows=2"].shape == (3, 3, 4, 2)

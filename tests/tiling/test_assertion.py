import numpy as np
import pytest

from pytest_labgates.tiling.assertion import assert_tiled
from tests.tiling import loops, models
from tests.tiling.tilers import blending, enlarge, gradient, noise

LATENT = noise(4, 2, 16, 12)


@pytest.mark.parametrize(
    "way", [{"tiler": models.bands}, {"loop": loops.Bands}, {"tile_rows": [4], "devices": ["cpu"]}]
)
def test_sound_tiling_passes_and_a_short_halo_raises(way):
    assert assert_tiled(models.enlarge, LATENT, **way) is None
    with pytest.raises(AssertionError, match=r"^mismatch at .* 2\b"):
        assert_tiled(models.reads_two_rows_up(), LATENT, **way)


@pytest.mark.parametrize(
    ("decoder", "latent", "tiler", "code"),
    [
        (models.enlarge, LATENT, models.drops_ragged, "wrong_shape"),
        (models.enlarge, LATENT, models.whole, "not_tiled"),
        (enlarge, gradient(-2), blending(lambda t: 1 - t), "reversed_ramp"),
        (enlarge, LATENT * np.nan, models.bands, "bad_value"),
    ],
)
def test_whatever_is_red_in_a_run_raises(decoder, latent, tiler, code):
    with pytest.raises(AssertionError, match=f"^{code} at "):
        assert_tiled(decoder, latent, tiler=tiler, mode="close")


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"tiler": "models:bands"}, TypeError),
        ({"tile_rows": [4], "threads": 2}, TypeError),
        ({"tile_rows": [0]}, ValueError),
        ({"tile_rows": [4], "framework": "torch", "devices": ["cuda"]}, ValueError),
        ({}, ValueError),
    ],
)
def test_a_wrong_call_is_not_a_failed_assertion(keys, error):
    with pytest.raises(error):
        assert_tiled(models.enlarge, LATENT, **keys)


def test_a_module_is_judged_in_eval_mode_and_left_as_it_was():
    torch = pytest.importorskip("torch")
    decoder = models.convolutions().double()
    latent = torch.from_numpy(noise(1, 4, 30, 8)).double().requires_grad_()
    assert_tiled(decoder, latent, tile_rows=[8], halo=3, mode="close", atol=1e-12)
    assert all(module.training for module in decoder.modules())

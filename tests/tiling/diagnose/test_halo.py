import numpy as np
import pytest

from pytest_labgates.tiling import measure_parity
from pytest_labgates.tiling.gates.parity import parity_of
from tests.tiling.support import TORCH, held, verdict
from tests.tiling.tilers import noise


@pytest.mark.parametrize("decoder", ["reads_two_rows_up", "to_bytes", "refuses_nan"])
def test_the_smallest_halo_is_found_even_where_nan_cannot_trace_it(opened, decoder):
    short = measure_parity(opened(decoder=decoder, tile_rows=[3], halo=1))
    assert verdict(short) == ("fail", "mismatch")
    assert short.evidence.min_halo == 2
    assert short.evidence.reach == (2 if decoder == "reads_two_rows_up" else None)
    assert "Set `halo: 2`" in short.findings[0].message
    assert verdict(measure_parity(opened(decoder=decoder, tile_rows=[3], halo=2))) == ("pass",)


@pytest.mark.parametrize(("decoder", "halo"), [("local", 0), ("reads_two_rows_up", 2)])
def test_auto_uses_the_smallest_halo(opened, decoder, halo):
    parity = measure_parity(opened(decoder=decoder, tile_rows=[1, 4], halo="auto"))
    assert verdict(parity) == ("pass",)
    assert (parity.evidence.halo, parity.evidence.min_halo) == (halo, halo)


def test_auto_never_passes_by_growing_a_band_to_the_whole_latent(opened):
    keys = {"latent_shape": [4, 2, 4, 4], "tile_rows": [2], "halo": "auto"}
    parity = measure_parity(opened(decoder="reads_two_rows_up", **keys))
    assert verdict(parity) == ("fail", "mismatch")
    assert parity.evidence.min_halo is None
    assert "larger latent" in parity.findings[0].message


def test_a_decoder_that_reads_everything_has_no_halo(opened):
    parity = measure_parity(opened(decoder="centred", tile_rows=[4], halo="auto"))
    assert verdict(parity) == ("fail", "mismatch")
    assert (parity.evidence.min_halo, parity.evidence.reach) == (None, None)
    assert "not local" in parity.findings[0].message


def test_a_least_psnr_can_be_met_by_a_decoder_that_reads_everything(opened):
    keys = {"tile_rows": [2], "mode": "blended", "min_psnr_db": 46}
    assert measure_parity(opened(decoder="centred", **keys)).status == "fail"
    parity = measure_parity(opened(decoder="centred", halo="auto", **keys))
    assert (parity.status, parity.evidence.halo > 0) == ("pass", True)


def test_a_decoder_that_refuses_the_trial_bands_still_gets_its_verdict(opened):
    parity = measure_parity(opened(decoder="even_rows_only", tiler="bands"))
    assert (verdict(parity), parity.evidence.reach) == (("fail", "mismatch"), 2)


def test_rounding_is_told_from_a_short_halo(opened):
    parity = measure_parity(opened(decoder="depends_on_height", tile_rows=[4]))
    assert "is rounding: use `mode: close`" in parity.findings[0].message
    assert measure_parity(
        opened(decoder="depends_on_height", tile_rows=[4], mode="close", atol=2e-5)
    )


def test_a_tiler_whose_error_is_rounding_is_not_told_to_add_a_halo(opened):
    (finding, *_) = measure_parity(opened(decoder="depends_on_height", tiler="bands")).findings
    assert ("is rounding" in finding.message, "halo" in finding.message) == (True, False)


def test_a_large_error_is_never_called_rounding():
    parity = parity_of(held(lambda z: z * z.shape[-2], noise(3, 16, 4), tile_rows=[4]))
    assert "depends on size" in parity.findings[0].message
    assert "rounding" not in parity.findings[0].message


@pytest.mark.parametrize("shift", [1, -2])
def test_circular_padding_is_named_and_its_advice_works(shift):
    def decoder(latent):
        return latent + np.roll(latent, shift, -2)

    def tiler(decode, latent):
        height, halo = latent.shape[-2], abs(shift)
        rows = (range(top - halo, min(top + 4, height) + halo) for top in range(0, height, 4))
        bands = [decode(latent.take(band, -2, mode="wrap"))[:, halo:-halo] for band in rows]
        return np.concatenate(bands, -2)

    (finding,) = parity_of(held(decoder, noise(3, 16, 4), tile_rows=[4], halo="auto")).findings
    assert (
        f"circular padding does: give a `tiler` that takes a halo of {abs(shift)}"
        in finding.message
    )
    assert parity_of(held(decoder, noise(3, 16, 4), tiler=tiler))


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"tiler": "mirrors_columns"}, "how tiles are cut and joined"),
        ({"tiler": "bands", "decoder": "reads_two_rows_up"}, "a halo of 2 latent rows"),
    ],
)
def test_a_wrong_tiler_is_told_from_a_decoder_that_needs_a_halo(opened, keys, advice):
    assert advice in measure_parity(opened(**keys)).findings[0].message


def test_convolutions_need_the_sum_of_their_radii(opened):
    pytest.importorskip("torch")
    keys = {"decoder": "convolutions", "tile_rows": [4], "mode": "close", **TORCH}
    evidence = measure_parity(opened(halo=2, **keys)).evidence
    assert (evidence.reach, evidence.min_halo, evidence.nonlocal_modules) == (3, 3, [])
    assert verdict(measure_parity(opened(halo=3, **keys))) == ("pass",)


def test_every_global_module_is_named_and_no_block_around_one(opened):
    pytest.importorskip("torch")
    decoder = opened(decoder="with_global_modules", tile_rows=[4], halo=3, mode="close", **TORCH)
    parity = measure_parity(decoder)
    assert parity.evidence.nonlocal_modules == ["2.0 (GroupNorm)", "3 (Centre)"]
    assert "2.0 (GroupNorm)" in parity.findings[0].message
    assert not any(module._forward_hooks for module in decoder.live.decoder.model.modules())


@pytest.mark.parametrize("strides", [1, 2])
def test_a_strided_network_gets_the_least_halo_that_passes(strides):
    nn = pytest.importorskip("torch").nn
    layers = [nn.Conv2d(3, 3, 3, 2, 1) for _ in range(strides)]
    layers += [nn.Conv2d(3, 3, 3, 1, 1), nn.Upsample(scale_factor=2**strides)]
    network = nn.Sequential(*layers, nn.Conv2d(3, 3, 3, 1, 1))

    def parity(halo):
        return parity_of(held(network, noise(1, 3, 64, 8), tile_rows=[16], halo=halo, mode="close"))

    auto = parity("auto")
    assert verdict(auto) == ("pass",)
    assert not any(parity(halo) for halo in range(auto.evidence.halo))


def test_auto_in_mode_blended_also_closes_the_seam(opened):
    keys = {"tile_rows": [4], "halo": "auto", "mode": "blended", "min_psnr_db": 1}
    parity = measure_parity(opened(decoder="reads_two_rows_up", **keys))
    assert (parity.status, parity.evidence.halo) == ("pass", 2)

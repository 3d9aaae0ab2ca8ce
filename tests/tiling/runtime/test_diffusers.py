import json

import pytest

from pytest_labgates.tiling import measure_geometry, measure_isolation, measure_parity
from tests.tiling.support import refusal, verdict

diffusers = pytest.importorskip("diffusers")


def tiles(size=None, stride=None):
    keys = {"tile_sample_min": size, "tile_sample_stride": stride}
    return {f"{k}_{side}": v for k, v in keys.items() if v for side in ("height", "width")}


SMALL_KL = {"tile_sample_min_size": 64, "tile_latent_min_size": 8}
SMALL = {
    "kl": ([12, 12], SMALL_KL, "GroupNorm"),
    "tiny": ([40, 8], {"tile_latent_min_size": 16}, None),
    "wan": ([2, 10, 4], tiles(64, 48), "WanAttentionBlock"),
    "cogvideox": ([2, 14, 2], {"tile_sample_min_height": 96}, "GroupNorm"),
    "hunyuan": ([2, 10, 2], tiles(64, 48), "Attention"),
    "ltx": ([2, 6, 2], tiles(128, 96), None),
    "ltx_with_timestep": ([1, 6, 2], tiles(128, 96), None),
}


@pytest.fixture
def vae(opened):
    def open_vae(name, size, *tile_settings, **keys):
        keys.update({"tile_settings": list(tile_settings)} if tile_settings else {})
        return opened(decoder=f"tests.tiling.vaes:{name}", latent_shape=[1, 4, *size], **keys)

    return open_vae


@pytest.mark.parametrize("name", SMALL)
def test_each_vae_is_tiled_differs_for_a_named_reason_and_is_isolated(vae, name):
    size, setting, module = SMALL[name]
    decoder = vae(name, size, setting, mode="close")
    parity = measure_parity(decoder)
    assert verdict(parity) == ("fail", "mismatch")
    assert parity.evidence.tilings[0].row_seams
    assert "`mode: blended`" in parity.findings[0].message
    if module:
        assert any(found.endswith(f"({module})") for found in parity.evidence.nonlocal_modules)
    else:
        assert parity.evidence.reach > 0
    assert verdict(measure_isolation(decoder)) == ("pass",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("kl", [128, 128]),
        ("tiny", [128, 128]),
        ("wan", [2, 60, 104]),
        ("wan_with_patches", [2, 30, 20]),
        ("cogvideox", [4, 60, 90]),
        ("hunyuan", [8, 34, 4]),
        ("ltx", [2, 20, 18]),
    ],
)
def test_default_tiling_has_the_right_geometry(vae, name, size):
    geometry = measure_geometry(vae(name, size, {}))
    assert verdict(geometry) == ("pass",)
    assert geometry.evidence.tilings[0].max_offset < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "setting", "detail"),
    [
        ("kl", [128, 128], {"tile_overlap_factor": 0.2}, "1028×1028 for 1×3×1024×1024"),
        ("cogvideox", [1, 60, 90], tiles(256), "492×735 for 1×3×1×480×720"),
        ("wan", [1, 60, 104], tiles(128), "352×576 for 1×3×1×480×832"),
        ("wan", [1, 60, 104], tiles(256, 100), "is off by 4 latent cells"),
        ("ltx", [4, 2, 2], {"use_framewise_decoding": True}, "frame 17"),
    ],
)
def test_settings_that_diffusers_accepts_and_gets_wrong_fail(vae, name, size, setting, detail):
    geometry = measure_geometry(vae(name, size, setting))
    assert geometry.status == "fail"
    assert detail in geometry.findings[0].message


@pytest.mark.parametrize("name", SMALL)
def test_a_latent_that_fits_one_tile_proves_nothing(vae, name):
    size = [4, 2, 2][-len(SMALL[name][0]) :]
    assert verdict(measure_parity(vae(name, size, {}))) == ("inconclusive", "not_tiled")


def test_hunyuans_one_shot_is_not_tiled_in_time(vae):
    decoder = vae("hunyuan", [6, 2, 2], {}, mode="blended", min_psnr_db=1, max_seam_pct=100)
    parity = measure_parity(decoder)
    assert verdict(parity) == ("pass",)
    assert parity.evidence.max_abs_error > 0
    assert parity.evidence.tilings[0].largest_tile == (1, 4, 5, 2, 2)
    assert [call.shape for call in decoder.source.oneshot.calls] == [(1, 4, 6, 2, 2)]


def test_a_vae_that_cannot_stop_tiling_proves_nothing(vae):
    parity = measure_parity(vae("always_chunked", [12, 12], {}))
    assert verdict(parity) == ("inconclusive", "oneshot_tiled")


def test_each_setting_starts_afresh_and_the_vae_is_left_as_it_was(vae):
    decoder = vae("wan", [1, 10, 10], tiles(64.0, 48.0), {}, mode="blended", min_psnr_db=1)
    model = decoder.source.decoder.model
    small, default = measure_parity(decoder).evidence.tilings
    assert (small.decoder_calls, default.decoder_calls) == (4, 1)
    assert (model.use_tiling, model.tile_sample_min_height) == (False, 256)
    assert "forward" not in {**vars(model.decoder), **vars(model.post_quant_conv)}


def test_a_vae_can_be_cut_into_bands_or_given_to_a_tiler(vae):
    keys = {"framework": "torch", "mode": "close"}
    assert measure_parity(vae("tiny", [40, 4], tile_rows=[8], halo="auto", **keys)).status == "pass"
    assert measure_geometry(vae("kl", [12, 4], tiler="torch_bands", **keys)).status == "pass"


def test_a_misspelt_setting_is_an_error(vae):
    finding = refusal(vae("kl", [8, 8], {"tile_overlap": 0.5}).oneshot)
    assert finding.code == "bad_setting"
    assert "'tile_overlap_factor'" in finding.message


class TestLoading:
    @pytest.fixture
    def load(self, lab, opened):
        from tests.tiling.vaes import kl

        kl().save_pretrained(lab / "models/pipe/vae")
        keys = {"latent_shape": [1, 4, 12, 12], "mode": "blended", "min_psnr_db": 5}
        keys["max_seam_pct"] = 50
        return lambda **source: opened(tile_settings=[SMALL_KL], **keys, **source)

    def test_a_folder_loads(self, load):
        parity = measure_parity(load(diffusers="models/pipe", subfolder="vae", dtype="float64"))
        assert (verdict(parity), parity.evidence.dtype) == (("pass",), "float64")

    def test_a_mistyped_folder_is_not_taken_for_a_hub_id(self, load):
        finding = refusal(load(diffusers="models/pipf").oneshot)
        assert (finding.code, finding.where) == ("missing_file", "models/pipf/config.json")

    @pytest.mark.parametrize("change", [{"_class_name": "UNet2DModel"}, {"layers_per_block": 2}])
    def test_another_class_or_missing_weights_are_an_error(self, lab, load, change):
        config = lab / "models/pipe/vae/config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | change))
        assert refusal(load(diffusers="models/pipe/vae").oneshot).code == "bad_format"

    def test_pickled_weights_are_not_loaded(self, lab, load):
        from tests.tiling.vaes import kl

        kl().save_pretrained(lab / "pickled", safe_serialization=False)
        assert refusal(load(diffusers="pickled").oneshot).code == "bad_format"


@pytest.mark.slow
def test_a_pretrained_vae_from_the_hub(opened):
    name = "stabilityai/sd-vae-ft-mse"
    try:
        diffusers.AutoencoderKL.from_pretrained(name, low_cpu_mem_usage=False)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    keys = {"latent_shape": [1, 4, 40, 4], "mode": "blended", "min_psnr_db": 25}
    decoder = opened(diffusers=name, tile_settings=[{}], **keys)
    assert verdict(measure_parity(decoder)) == verdict(measure_geometry(decoder)) == ("pass",)

    def backwards(earlier, later, rows):
        weights = later.new_tensor(range(rows))[:, None] / rows
        later[:, :, :rows] = later[:, :, :rows].lerp(earlier[:, :, -rows:], weights)
        return later

    decoder.source.decoder.model.blend_v = backwards
    assert verdict(measure_parity(decoder)) == ("fail", "seam")

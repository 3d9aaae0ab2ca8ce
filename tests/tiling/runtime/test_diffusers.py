import json

import pytest

from pytest_labgates.tiling import measure_geometry, measure_parity
from pytest_labgates.tiling.diagnose.effects import idle_findings
from pytest_labgates.tiling.gates.geometry import survey_of
from pytest_labgates.tiling.gates.parity import Trial
from pytest_labgates.tiling.runtime.axes import FRAMES
from tests.tiling.support import refusal, verdict

diffusers = pytest.importorskip("diffusers")


def tiles(size=None, stride=None):
    keys = {"tile_sample_min": size, "tile_sample_stride": stride}
    return {f"{k}_{side}": v for k, v in keys.items() if v for side in ("height", "width")}


SMALL_KL = {"tile_sample_min_size": 64, "tile_latent_min_size": 8}
SMALL = {
    "kl": ([12, 12], SMALL_KL, "GroupNorm"),
    "wan": ([2, 10, 4], tiles(64, 48), "WanAttentionBlock"),
    "cogvideox": ([2, 14, 2], {"tile_sample_min_height": 96}, "GroupNorm"),
    "ltx_with_timestep": ([1, 6, 2], tiles(128, 96), None),
}


@pytest.fixture
def vae(opened):
    def open_vae(name, size, *tile_settings, **keys):
        keys.update({"tile_settings": list(tile_settings)} if tile_settings else {})
        return opened(decoder=f"tests.tiling.vaes:{name}", latent_shape=[1, 4, *size], **keys)

    return open_vae


@pytest.mark.parametrize("name", ["kl", "ltx_with_timestep"])
def test_each_vae_is_tiled_and_differs_for_a_named_reason(vae, name):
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
    live = vae(name, size, setting).live
    assert detail in survey_of(live, live.tilings[0]).configured.detail


@pytest.mark.parametrize("name", SMALL)
def test_a_latent_that_fits_one_tile_proves_nothing(vae, name):
    size = [4, 2, 2][-len(SMALL[name][0]) :]
    assert verdict(measure_parity(vae(name, size, {}))) == ("inconclusive", "not_tiled")


def test_hunyuans_one_shot_is_not_tiled_in_time(vae):
    decoder = vae("hunyuan", [6, 2, 2], {}, mode="blended")
    outcome = Trial(decoder.live, decoder.live.tilings[0], explains=False).configured()
    assert outcome.evidence.max_abs_error > 0
    assert decoder.live.run(decoder.live.tilings[0]).longest[FRAMES] == 5
    assert [call.shape for call in decoder.live.oneshot.calls] == [(1, 4, 6, 2, 2)]


def test_a_vae_that_cannot_stop_tiling_proves_nothing(vae):
    parity = measure_parity(vae("always_chunked", [12, 12], {}))
    assert verdict(parity) == ("inconclusive", "oneshot_tiled")


def test_each_setting_starts_afresh_and_the_vae_is_left_as_it_was(vae):
    decoder = vae("wan", [1, 10, 10], tiles(64.0, 48.0), {}, mode="blended", min_psnr_db=1)
    model = decoder.live.decoder.model
    assert [len(decoder.live.run(tiling).calls) for tiling in decoder.live.tilings] == [4, 1]
    assert (model.use_tiling, model.tile_sample_min_height) == (False, 256)
    assert "forward" not in {**vars(model.decoder), **vars(model.post_quant_conv)}


def test_a_vae_can_be_cut_into_bands_or_given_to_a_tiler(vae):
    keys = {"framework": "torch", "mode": "close"}
    assert measure_parity(vae("tiny", [40, 4], tile_rows=[8], halo="auto", **keys)).status == "pass"
    assert measure_geometry(vae("kl", [12, 4], tiler="torch_bands", **keys)).status == "pass"


def test_a_misspelt_setting_is_an_error(vae):
    finding = refusal(vae("kl", [8, 8], {"tile_overlap": 0.5}).tiled)
    assert finding.code == "bad_setting"
    assert "'tile_overlap_factor'" in finding.message


def test_a_packed_latent_is_an_error_and_no_crash(opened):
    subject = opened(decoder="tests.tiling.vaes:tiny", latent_shape=[1, 9, 16], tile_settings=[{}])
    assert "on 1×9×16 in one piece" in refusal(subject.oneshot).message


FRAME_SIZES = {"tile_sample_min_num_frames": 16, "tile_sample_stride_num_frames": 8}


@pytest.mark.parametrize(
    ("name", "size", "setting", "partner"),
    [
        ("ltx_without_patches", [1, 1, 1], FRAME_SIZES, {"use_framewise_decoding": True}),
        ("tiny", [8, 8], {"tile_sample_min_size": 128}, {"tile_latent_min_size": 16}),
    ],
)
def test_a_key_that_does_nothing_is_named_with_its_partner(vae, name, size, setting, partner):
    def findings(setting):
        live = vae(name, size, setting).live
        return list(idle_findings(survey_of(live, live.tilings[0])))

    ((key, value),) = partner.items()
    idle = findings(setting)
    assert [finding.where.rpartition(" ")[2] for finding in idle] == list(setting)
    assert all(f"Set `{key}: {str(value).lower()}` too" in finding.message for finding in idle)
    assert not findings(setting | partner)


def test_an_idle_key_makes_parity_inconclusive(vae):
    limits = {"mode": "blended", "min_psnr_db": 25, "max_seam_pct": 30}
    parity = measure_parity(vae("kl", [12, 4], SMALL_KL | {"training": False}, **limits))
    assert verdict(parity) == ("inconclusive", "idle_setting")


@pytest.mark.parametrize("size", [[12, 12], [65, 1]])
def test_half_of_a_size_that_is_kept_twice_is_told_the_other(vae, size):
    parity = measure_parity(vae("kl", size, {"tile_sample_min_size": 64}))
    assert "goes with `tile_latent_min_size: 8`" in parity.findings[0].message


class TestLoading:
    @pytest.fixture
    def load(self, lab, opened):
        from tests.tiling.vaes import kl

        kl().save_pretrained(lab / "models/pipe/vae")
        keys = {"latent_shape": [1, 4, 12, 12]}
        return lambda **source: opened(tile_settings=[SMALL_KL], **keys, **source)

    def test_a_folder_loads(self, load):
        picture = load(diffusers="models/pipe", subfolder="vae", dtype="float64").oneshot()
        assert (picture.shape, picture.dtype) == ((1, 3, 96, 96), "float64")

    def test_a_pipeline_with_only_fp16_weights_loads(self, lab, load):
        (lab / "models/pipe/model_index.json").write_text("{}")
        (weights,) = (lab / "models/pipe/vae").glob("*.safetensors")
        weights.rename(weights.with_suffix(".fp16.safetensors"))
        assert load(diffusers="models/pipe").live.decoder.model.config.sample_size == 512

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

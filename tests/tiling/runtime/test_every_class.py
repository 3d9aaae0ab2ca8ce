"""Every autoencoder class of the pinned diffusers gets a verdict, or the reason why it has none."""

import inspect
import re

import pytest

from pytest_labgates.core.results import InputError
from pytest_labgates.tiling import measure_geometry, measure_isolation
from pytest_labgates.tiling.gates.parity import Trial
from pytest_labgates.tiling.runtime import vae
from tests.docs import ROOT
from tests.tiling.support import refusal, verdict

autoencoders = pytest.importorskip("diffusers.models.autoencoders")
pytestmark = pytest.mark.slow


def sides(**keys):
    return {f"tile_{k}_{side}": v for k, v in keys.items() for side in ("height", "width")}


KL = {"tile_sample_min_size": 64, "tile_latent_min_size": 8}
TINY = {"tile_sample_min_size": 128, "tile_latent_min_size": 16}
SMALL, LARGE = sides(sample_min=64, sample_stride=48), sides(sample_min=128, sample_stride=96)
COG = {"tile_sample_min_height": 96, "tile_sample_min_width": 80}
AUDIO = {"tile_latent_min_length": 32, "tile_latent_overlap": 12}
AUDIO |= {"tile_sample_min_length": 256, "tile_sample_overlap": 96}

# The factory, a latent's and a picture's size, a tile setting, and what the two directions give.
# `pass` is a sound geometry, and a parity that measured tiles against the one-shot.
CLASSES = {
    "AutoencoderDC": ("dc", [12, 12], [96, 96], SMALL, "pass pass"),
    "AutoencoderKL": ("kl", [12, 12], [96, 96], KL, "pass pass"),
    "AutoencoderKLAllegro": ("allegro", [6, 4, 4], [24, 32, 32], {}, "bad_setting bad_setting"),
    "AutoencoderKLCogVideoX": ("cogvideox", [3, 14, 2], [9, 112, 16], COG, "pass pass"),
    "AutoencoderKLCosmos": ("cosmos", [1, 10, 2], [1, 80, 16], SMALL, "not_tiled not_tiled"),
    "AutoencoderKLFlux2": ("flux2", [12, 12], [96, 96], KL, "pass pass"),
    "AutoencoderKLHunyuanImage": ("hunyuan_image", [12, 12], [48, 48], {}, "pass crash"),
    "AutoencoderKLHunyuanImageRefiner": (
        "hunyuan_refiner",
        [1, 6, 2],
        [1, 96, 32],
        SMALL,
        "wrong_shape crash",
    ),
    "AutoencoderKLHunyuanVideo": ("hunyuan", [2, 10, 2], [5, 80, 16], SMALL, "pass pass"),
    "AutoencoderKLHunyuanVideo15": (
        "hunyuan15",
        [2, 6, 2],
        [5, 96, 32],
        sides(sample_min=64, latent_min=4),
        "pass pass",
    ),
    "AutoencoderKLKVAE": ("kvae", [20, 8], [40, 16], {}, "pass pass"),
    "AutoencoderKLKVAEVideo": ("kvae_video", [2, 2, 2], [5, 16, 16], {}, "not_tiled not_tiled"),
    "AutoencoderKLLTX2Video": ("ltx2", [2, 6, 2], [9, 192, 64], LARGE, "pass pass"),
    "AutoencoderKLLTXVideo": ("ltx", [2, 6, 2], [9, 192, 64], LARGE, "pass pass"),
    "AutoencoderKLMagvit": ("magvit", [3, 10, 2], [9, 80, 16], SMALL, "pass wrong_pixels"),
    "AutoencoderKLMiniMaxH3": (
        "minimax",
        [7, 12, 4],
        [17, 48, 16],
        sides(sample_min=32, sample_min_overlap=8),
        "pass pass",
    ),
    "AutoencoderKLMochi": ("mochi", [2, 10, 2], [7, 80, 16], SMALL, "pass pass"),
    "AutoencoderKLQwenImage": ("qwen", [1, 10, 4], [1, 80, 32], SMALL, "pass pass"),
    "AutoencoderKLQwenImage21": ("qwen21", [1, 6, 4], [1, 96, 64], SMALL, "pass pass"),
    "AutoencoderKLWan": ("wan_with_patches", [2, 6, 2], [5, 160, 32], SMALL, "pass pass"),
    "AutoencoderOobleck": ("oobleck", [64], [512], AUDIO, "bad_setting bad_setting"),
    "AutoencoderTiny": ("tiny", [20, 12], [160, 96], TINY, "pass pass"),
    "AutoencoderVidTok": ("vidtok", [3, 10, 2], [12, 80, 16], sides(sample_min=64), "pass pass"),
    "ConsistencyDecoderVAE": ("consistency", [20, 8], [40, 16], {}, "not_tiled pass"),
    "LTX2VideoDiffusionDecoderModel": (
        "ltx2_diffusion",
        [1, 3, 1],
        [1, 96, 32],
        sides(sample_min=64, sample_stride=32),
        "not_tiled bad_code",
    ),
}
EVERY = dict(inspect.getmembers(autoencoders, inspect.isclass))
WITHOUT_TILING = sorted(EVERY.keys() - CLASSES.keys())


def documented(name):
    """The codes that the manual's table gives a class, for decoding and for encoding."""
    page = (ROOT / "docs/tiling-diffusers.md").read_text()
    (row,) = re.findall(rf"^\| `{name}` \| `?(\w+)`? \| `?(\w+)`? \|", page, re.M)
    return " ".join(row)


def outcome(decoder):
    try:
        parity = Trial(decoder.live, decoder.live.tilings[0], explains=False).configured()
        geometry = measure_geometry(decoder)
    except InputError as error:
        return error.finding.code
    except (ValueError, RuntimeError):
        if "diffusers" not in inspect.trace()[-1].filename:
            raise
        return "crash"
    status, *codes = verdict(geometry)
    assert any(f.code == "not_tiled" for f in parity.findings) == ("not_tiled" in codes)
    assert "larger latent" not in str(parity.findings)
    if status == "pass":
        assert parity.evidence.max_abs_error is not None
    return " ".join(codes) or "pass"


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_that_can_tile_gets_what_the_manual_says(opened, name):
    factory, latent, picture, setting, expected = CLASSES[name]
    keys = {"decoder": f"tests.tiling.vaes:{factory}", "tile_settings": [setting]}
    keys |= {"mode": "blended", "min_psnr_db": 1}
    channels = 2 if factory == "oobleck" else 3
    decoder = opened(latent_shape=[1, 4, *latent], **keys)
    encoder = opened(latent_shape=[1, channels, *picture], direction="encode", **keys)
    assert type(decoder.live.decoder.model) is EVERY[name]
    assert f"{outcome(decoder)} {outcome(encoder)}" == expected == documented(name)


@pytest.mark.parametrize("name", WITHOUT_TILING)
def test_any_other_class_has_no_tiling_and_is_told_so(name):
    """A new class that tiles fails here, until it is added above and to the manual."""
    assert "use_tiling" not in inspect.getsource(EVERY[name])
    assert f"`{name}`" in (ROOT / "docs/tiling-diffusers.md").read_text()
    weightless = object.__new__(EVERY[name])
    assert refusal(lambda: vae.attributes_for(weightless, {}, name)).code == "bad_setting"


def test_two_threads_spoil_each_others_decodes_on_one_wan_vae(opened):
    keys = {"latent_shape": [1, 4, 3, 10, 2], "tile_settings": [SMALL], "threads": 2}
    isolation = measure_isolation(opened(decoder="tests.tiling.vaes:wan", **keys))
    assert verdict(isolation) == ("fail", "interference")
    assert [s.schedule for s in isolation.evidence.schedules if s.results_changed] == ["2 threads"]


def test_the_refiner_shrinks_its_picture_at_its_default_tiling(opened):
    keys = {"latent_shape": [1, 4, 1, 20, 22], "tile_settings": [{}]}
    live = opened(decoder="tests.tiling.vaes:hunyuan_refiner", **keys).live
    parity = Trial(live, live.tilings[0]).configured()
    assert parity.summary == "tiled is 1×3×1×24×24, one-shot is 1×3×1×320×352"


def test_a_vae_that_takes_its_batch_in_slices_has_a_geometry(opened):
    keys = {"latent_shape": [2, 4, 2, 10, 2], "tile_settings": [SMALL]}
    geometry = measure_geometry(opened(decoder="tests.tiling.vaes:sliced_wan", **keys))
    assert verdict(geometry) == ("pass",)


def test_the_temporal_decoder_is_told_its_number_of_frames(opened):
    keys = {"latent_shape": [3, 4, 4, 2], "tile_rows": [2], "framework": "torch"}
    decoder = opened(decoder="tests.tiling.vaes:temporal_decoder", **keys)
    assert decoder.tiled()["tile_rows=2"].shape == (3, 3, 4, 2)

"""Settings, files, factories and the state of torch."""

import contextlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save, save_file

from pytest_labgates.core.declaration.family import device_of
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling import FAMILY, Settings, measure_parity, open_decoder
from tests.tiling import models
from tests.tiling.support import SHAPE, TORCH, refusal, verdict

BASE = {"decoder": "m:f", "latent_shape": SHAPE}
BANDS = {**BASE, "tile_rows": [4]}
SAVED = {"tiled": "a.npy", "oneshot": "b.npy"}
PICTURE = np.arange(48, dtype=np.float32).reshape(3, 4, 4)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "one of `decoder`, `diffusers`"),
        (BASE, "one of `tile_rows`"),
        ({**BANDS, "tiler": "m:t"}, "one of `tile_rows`"),
        ({**BANDS, "latent": "z.npy"}, "one of `latent`"),
        ({**BASE, "tiler": "m:t", "halo": "auto"}, "`halo` goes with"),
        ({**BANDS, "alongside": ["m:l"]}, "`alongside` goes with"),
        ({**BANDS, "subfolder": "vae"}, "`subfolder` goes with"),
        ({**BANDS, "axes": "CCHW"}, "each axis once"),
        ({**BANDS, "axes": "BCT"}, "needs H and W"),
        ({**BANDS, "axes": "HWC", "channels_last": True}, "Remove `channels_last`"),
        ({**BANDS, "min_psnr_db": 30}, "only with `mode: blended`"),
        ({**BANDS, "dtype": "bfloat16"}, "no bfloat16"),
        ({**BANDS, "devices": ["cuda"]}, "runs on the CPU"),
        ({**BANDS, "latent_shape": [4, 10**5, 10**5]}, "over the limit"),
        ({**BASE, "tile_settings": [{}], "framework": "numpy"}, "runs on torch"),
        ({**BANDS, "tile_frames": [2]}, "one of `tile_rows`"),
        ({**BANDS, "max_seam_pct": 3}, "only with `mode: blended`"),
        ({**BANDS, "threads": 0}, "threads"),
        ({**BASE, "tile_settings": [{}], "channels_last": True}, "channels first"),
        ({"tiled": "a.npy"}, "in pairs"),
        ({**SAVED, "tile_rows": [4]}, "Remove `tile_rows`"),
    ],
)
def test_keys_that_do_not_fit_together_are_refused(keys, words):
    with pytest.raises(ValueError, match=words):
        Settings(**keys)


@pytest.mark.parametrize(
    ("keys", "gates"),
    [
        (SAVED, "parity"),
        ({**SAVED, "framework": "torch"}, "parity"),
        (BANDS, "parity"),
        ({**BANDS, "threads": 2}, "parity isolation"),
        ({**BANDS, "framework": "torch"}, "parity parity_cuda"),
        ({**BASE, "loop": "m:l"}, "parity geometry isolation"),
        ({**BASE, "tile_settings": [{}]}, "parity parity_cuda geometry isolation isolation_cuda"),
        (
            {**BASE, "tile_settings": [{}], "devices": ["cuda"]},
            "parity_cuda geometry isolation_cuda",
        ),
    ],
)
def test_the_gates_follow_from_the_settings(keys, gates):
    settings = Settings(**keys)
    found = [n for n in FAMILY.gate_names if FAMILY.gate(n).judges(settings, device_of(n))]
    assert found == [f"tiling.{gate}" for gate in gates.split()]


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"decoder": "enlarge", "tile_rows": [4]}, "bad_code"),
        ({"tiler": "local"}, "bad_code"),
        ({"decoder": "returns_nothing", "tile_rows": [4]}, "bad_code"),
        ({"decoder": "returns_a_tuple", "tile_rows": [4]}, "bad_code"),
        ({"decoder": "absent", "tile_rows": [4]}, "missing_code"),
    ],
)
def test_code_of_the_wrong_kind_is_an_error(opened, keys, code):
    assert refusal(lambda: measure_parity(opened(**keys))).code == code


@pytest.mark.parametrize("stored", [PICTURE.astype(">f4"), np.asfortranarray(PICTURE)])
def test_saved_arrays_compare_across_formats_and_memory_layouts(lab, opened, stored):
    np.save(lab / "é one.npy", stored)
    save_file({"any name": PICTURE}, lab / "b.safetensors")
    assert verdict(measure_parity(opened(tiled="é one.npy", oneshot="b.safetensors"))) == ("pass",)


def test_a_tensor_named_after_its_setting_is_chosen_among_several(lab, opened):
    save_file({"tiled": PICTURE + 1, "oneshot": PICTURE}, lab / "both.safetensors")
    decoder = opened(tiled="both.safetensors", oneshot="both.safetensors")
    assert measure_parity(decoder).evidence.max_abs_error == 1
    assert np.array_equal(decoder.tiled()["both.safetensors"], decoder.oneshot() + 1)


@pytest.mark.parametrize(
    ("name", "write", "code"),
    [
        ("b.npy", lambda path: np.save(path, np.zeros((3, 0, 4))), "bad_value"),
        ("b.npy", lambda path: np.save(path, np.zeros(5)), "bad_value"),
        ("b.npy", lambda path: np.save(path, PICTURE * 1j), "bad_value"),
        ("b.npy", lambda path: np.save(path, np.array([{}])), "bad_format"),
        ("b.npy", lambda path: path.symlink_to("a.npy"), "bad_setting"),
        ("b.pt", lambda path: path.write_bytes(b"PK"), "bad_format"),
        ("b.safetensors", lambda path: save_file({"x": PICTURE, "y": PICTURE}, path), "bad_format"),
        ("b.safetensors", lambda path: path.write_bytes(save({"x": PICTURE})[:-1]), "bad_format"),
    ],
)
def test_an_unusable_file_is_an_error(lab, opened, name, write, code):
    np.save(lab / "a.npy", PICTURE)
    write(lab / name)
    assert refusal(lambda: measure_parity(opened(tiled="a.npy", oneshot=name))).code == code


def test_one_tensor_cannot_be_both_sides(lab, opened):
    save_file({"tiled": PICTURE}, lab / "a.safetensors")
    finding = refusal(lambda: opened(tiled="a.safetensors", oneshot="a.safetensors").oneshot())
    assert finding.code == "bad_setting"


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 80), st.binary(min_size=1, max_size=4))
def test_a_damaged_safetensors_header_is_never_a_traceback(lab, opened, place, damage):
    np.save(lab / "a.npy", PICTURE)
    data = bytearray(save({"x": PICTURE}))
    data[place : place + len(damage)] = damage
    (lab / "b.safetensors").write_bytes(data)
    with contextlib.suppress(InputError):
        parity = measure_parity(opened(tiled="a.npy", oneshot="b.safetensors"))
        assert parity.status != "pass" or data.endswith(PICTURE.tobytes())


def test_a_saved_latent_is_cast_to_the_dtype(lab, opened):
    latent = np.random.default_rng(0).normal(size=SHAPE)
    np.save(lab / "z.npy", latent)
    picture = opened(latent="z.npy", tile_rows=[4], dtype="float16").oneshot()
    assert picture.dtype == np.float16
    assert np.array_equal(picture[..., ::4, ::4], latent[:3].astype(np.float16))


@pytest.mark.parametrize("latent", [np.zeros((4, 4)), np.zeros((4, 0, 4)), np.full(SHAPE, 1e6)])
def test_an_unusable_latent_is_an_error(lab, opened, latent):
    np.save(lab / "z.npy", latent)
    finding = refusal(lambda: opened(latent="z.npy", tile_rows=[4], dtype="float16").oneshot())
    assert (finding.code, finding.where) == ("bad_value", "z.npy")


class TestTorch:
    @pytest.fixture(autouse=True)
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
    def test_model_and_latent_are_cast(self, opened, dtype):
        keys = {"tile_rows": [4], "halo": 3, "mode": "close", "atol": 0.02, **TORCH}
        parity = measure_parity(opened(decoder="convolutions", dtype=dtype, **keys))
        assert (verdict(parity), parity.evidence.dtype) == (("pass",), dtype)

    def test_bfloat16_files_keep_their_dtype(self, lab, opened, torch):
        from safetensors.torch import save_file

        save_file({"x": torch.from_numpy(PICTURE).bfloat16()}, lab / "a.safetensors")
        np.save(lab / "b.npy", PICTURE)
        decoder = opened(tiled="a.safetensors", oneshot="b.npy")
        assert np.array_equal(decoder.tiled()["a.safetensors"], PICTURE)
        assert verdict(measure_parity(decoder)) == ("fail", "wrong_dtype")

    @pytest.mark.parametrize("keys", [{"tile_rows": [4]}, {"tile_settings": [{}]}])
    def test_a_plain_module_is_neither_numpy_nor_diffusers(self, opened, keys):
        assert refusal(opened(decoder="convolutions", **keys).oneshot).code == "bad_code"

    def test_random_weights_repeat_and_leave_the_generator_alone(self, opened, torch):
        pictures = []
        for seed in (1, 2):
            state = torch.manual_seed(seed).get_state()
            pictures.append(opened(decoder="convolutions", tile_rows=[4], **TORCH).oneshot())
            assert torch.equal(torch.get_rng_state(), state)
        assert np.array_equal(*pictures)

    @pytest.mark.parametrize(
        ("switch", "on", "off"), [("allow_tf32", True, False), ("fp32_precision", "tf32", "ieee")]
    )
    def test_tf32_and_autotuning_are_pinned_recorded_and_restored(
        self, opened, torch, switch, on, off
    ):
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        try:
            setattr(matmul, switch, on)
            cudnn.benchmark = True
            parity = measure_parity(opened(decoder="insists_on_pins", tile_rows=[4], **TORCH))
            assert (getattr(matmul, switch), cudnn.benchmark) == (on, True)
        finally:
            matmul.allow_tf32 = cudnn.benchmark = False
        recorded = parity.evidence.platform.torch_backends
        assert (recorded[f"cuda.matmul.{switch}"], recorded["cudnn.benchmark"]) == (off, False)

    @pytest.mark.parametrize(("channels", "threads"), [(8, 1), (250_000, 3)])
    def test_only_a_heavy_module_gets_the_workers_threads(self, lab, torch, channels, threads):
        seen = models.MEMORY.setdefault("threads", set())
        models.MEMORY["channels"] = channels
        keys = {"latent_shape": [1, 4, 2, 1], "tile_rows": [1], "mode": "close"}
        settings = Settings(decoder="tests.tiling.models:wide", framework="torch", **keys)
        parity = measure_parity(open_decoder(Lab(lab, workers=3), settings))
        assert seen == {parity.evidence.platform.threads} == {threads}

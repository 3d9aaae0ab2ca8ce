"""Chunks in time, encoders, and pictures whose channels come last."""

import numpy as np
import pytest

from pytest_labgates.tiling import measure_parity
from pytest_labgates.tiling.gates.geometry import geometry_of
from pytest_labgates.tiling.gates.parity import parity_of
from pytest_labgates.tiling.runtime.axes import guessed_layout, orders_of
from tests.tiling import tilers
from tests.tiling.support import held, refusal, verdict
from tests.tiling.tilers import enlarge, noise

ENCODE = {"direction": "encode"}


@pytest.mark.parametrize(
    ("model", "shape", "keys", "halo"),
    [
        (tilers.causal, (1, 3, 13, 4, 4), {"tile_frames": [3, 4]}, 1),
        (tilers.causal_encoder, (1, 3, 49, 8, 8), {"tile_frames": [8], **ENCODE}, 4),
        (tilers.pooling_encoder, (3, 96, 32), {"tile_rows": [32], **ENCODE}, 8),
        (tilers.pooling_encoder, (3, 100, 35), {"tile_rows": [32], **ENCODE}, 8),
    ],
)
def test_the_least_halo_is_found_along_the_axis_that_is_cut(model, shape, keys, halo):
    auto = parity_of(held(model, noise(*shape), halo="auto", **keys))
    assert (verdict(auto), auto.evidence.halo) == (("pass",), halo)
    assert auto.evidence.diagnosed_axis == ("frame" if "tile_frames" in keys else "row")
    short = parity_of(held(model, noise(*shape), **keys))
    assert verdict(short) == ("fail", "mismatch")
    assert f"Set `halo: {halo}`" in short.findings[0].message


@pytest.mark.parametrize(("axis", "name"), [(-1, "column"), (-3, "frame")])
def test_a_tilers_diagnosis_follows_its_axis(axis, name):
    def decoder(latent):
        lines = np.moveaxis(latent, axis, 0).copy()
        lines[2:] += lines[:-2].copy()
        return enlarge(np.moveaxis(lines, 0, axis))

    def tiler(decode, latent):
        return np.concatenate([decode(half) for half in np.array_split(latent, 2, axis)], axis)

    parity = parity_of(held(decoder, noise(1, 3, 16, 4, 16), tiler=tiler))
    assert f"a halo of 2 latent {name}s" in parity.findings[0].message


@pytest.mark.parametrize("shape", [(3, 96, 32), (3, 300, 35)])
def test_an_encoders_tiler_gets_both_gates(shape):
    def subject(margin):
        tiler = tilers.encoder_bands(margin)
        return held(tilers.pooling_encoder, noise(*shape), tiler=tiler, **ENCODE)

    assert verdict(parity_of(subject(8))) == verdict(geometry_of(subject(8))) == ("pass",)
    assert verdict(parity_of(subject(0))) == ("fail", "mismatch")
    assert geometry_of(subject(9)).status == "fail"


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        (tilers.pooling_encoder, {"tile_rows": [12], **ENCODE}),
        (tilers.pooling_encoder, {"tile_rows": [16]}),
        (enlarge, {"tile_frames": [2]}),
    ],
)
def test_bands_that_cannot_be_cut_are_an_error(model, keys):
    assert refusal(lambda: parity_of(held(model, noise(3, 32, 32), **keys))).code == "bad_setting"


@pytest.mark.parametrize(
    ("shape", "decoder", "rows"),
    [
        ((3, 12, 6), lambda z: np.moveaxis(enlarge(z), 0, -1), (1, 0)),
        ((2, 3, 12, 6), lambda z: np.moveaxis(enlarge(z), 1, -1), (2, 1)),
        ((3, 2, 12, 6), lambda z: np.moveaxis(enlarge(z), 0, -1), (2, 1)),
        ((1, 3, 2, 12, 6), lambda z: np.moveaxis(enlarge(z), 1, -1), (3, 2)),
        ((1, 3, 2, 12, 6), lambda z: np.moveaxis(enlarge(z), 1, -1)[0], (3, 1)),
        ((1, 12, 8, 3), lambda z: z.repeat(4, 1).repeat(4, 2), (1, 1)),
    ],
)
def test_channels_may_come_last(shape, decoder, rows):
    def subject(order):
        def tiler(decode, latent):
            parts = np.split(latent, range(4, latent.shape[rows[0]], 4), rows[0])
            return np.concatenate([decode(part) for part in parts][::order], rows[1])

        return held(decoder, noise(*shape), tiler=tiler, channels_last=True)

    parity = parity_of(subject(1))
    assert verdict(parity) == verdict(geometry_of(subject(1))) == ("pass",)
    assert parity.evidence.tilings[0].row_seams == [(16, 16), (32, 32)]
    assert verdict(geometry_of(subject(-1))) == ("fail", "wrong_pixels")
    bands = held(decoder, noise(*shape), tile_rows=[4], halo=1, channels_last=True)
    assert verdict(parity_of(bands)) == ("pass",)


@pytest.mark.parametrize(
    ("latent", "picture", "axes"),
    [
        ((4, 5, 6), (3, 40, 48), "CHW CHW"),
        ((3, 4, 5, 6), (3, 3, 10, 24), "BCHW BCHW"),
        ((4, 3, 5, 6), (3, 3, 10, 12), "CTHW CTHW"),
        ((3, 5, 5, 6), (3, 5, 10, 12), "CTHW CTHW"),
        ((8, 16, 5, 6), (32, 3, 10, 12), "TCHW TCHW"),
        ((1, 4, 3, 5, 6), (1, 3, 9, 40, 48), "BCTHW BCTHW"),
        ((1, 8, 16, 5, 6), (1, 32, 3, 40, 48), "BTCHW BTCHW"),
        ((1, 16, 3, 5, 6), (9, 40, 48, 3), "BCTHW THWC"),
        ((1, 4, 5, 6), (1, 40, 48, 3), "BCHW BHWC"),
    ],
)
def test_axes_are_read_from_two_shapes(latent, picture, axes):
    layout = guessed_layout(latent, picture, False, orders_of(len(picture)))
    assert f"{layout.given} {layout.output}" == axes


@pytest.mark.parametrize(
    ("shape", "keys", "frames"),
    [
        ((9, 32, 40, 3), {}, 0),
        ((9, 3, 32, 40), {}, 0),
        ((3, 9, 32, 40), {}, 1),
        ((1, 9, 3, 32, 40), {}, 1),
        ((1, 9, 32, 40, 3), {}, 1),
        ((4, 9, 32, 40), {"axes": "CTHW"}, 1),
        ((32, 40, 9), {"axes": "HWT"}, 2),
    ],
)
def test_a_flash_is_seen_wherever_saved_arrays_keep_their_frames(lab, opened, shape, keys, frames):
    clip = np.moveaxis(np.empty(shape, np.float32), frames, 0)
    clip[:] = np.linspace(0, 1, clip[0].size).reshape(clip.shape[1:])
    np.save(lab / "oneshot.npy", np.moveaxis(clip, 0, frames))
    clip[4] += 0.05
    np.save(lab / "tiled.npy", np.moveaxis(clip, 0, frames))
    keys |= {"tiled": "tiled.npy", "oneshot": "oneshot.npy", "mode": "blended", "min_psnr_db": 30}
    parity = measure_parity(opened(**keys))
    assert verdict(parity) == ("fail", "seam")
    assert "a blink at frame 4" in parity.findings[0].message


@pytest.mark.parametrize("keys", [{}, {"axes": "TCHW"}])
def test_frames_may_be_chunked_through_the_batch(keys):
    def tiler(decode, latent):
        return np.concatenate([decode(latent[t : t + 2]) for t in range(0, len(latent), 2)])

    def remembering(latent):
        return latent + np.concatenate([0 * latent[:1], latent[:-1]])

    live = held(enlarge, noise(8, 3, 4, 4), tiler=tiler, **keys)
    assert verdict(parity_of(live)) == verdict(geometry_of(live)) == ("pass",)
    parity = parity_of(held(remembering, noise(8, 3, 4, 4), tiler=tiler, **keys))
    assert "a blink at frames 2, 4, 6" in parity.findings[0].message
    batch = parity_of(held(enlarge, noise(8, 3, 4, 4), tiler=tiler, axes="BCHW"))
    assert "correct `axes`" in batch.findings[0].message


def test_axes_of_another_number_are_an_error():
    assert (
        refusal(lambda: held(enlarge, noise(3, 8, 8), tile_rows=[4], axes="TCHW")).code
        == "bad_setting"
    )


def test_an_encoder_may_take_its_channels_last():
    def encoder(picture):
        return tilers.pooling_encoder(np.moveaxis(picture, -1, 1))

    keys = {"tile_rows": [32], "halo": "auto", "channels_last": True, "mode": "close", **ENCODE}
    parity = parity_of(held(encoder, noise(1, 96, 32, 3), **keys))
    assert (verdict(parity), parity.evidence.halo) == (("pass",), 8)


def test_saved_pictures_may_have_their_channels_last(lab, opened):
    picture = noise(1, 8, 6, 3)
    np.save(lab / "oneshot.npy", picture)
    picture[0, 7, 5, 2] += 1
    np.save(lab / "tiled.npy", picture)
    parity = measure_parity(opened(tiled="tiled.npy", oneshot="oneshot.npy", channels_last=True))
    assert "row 7, column 5, channel 2" in parity.findings[0].message


@pytest.mark.parametrize("keyword", ["cache", "state"])
def test_a_streaming_decode_is_tiled_whatever_its_keyword_is_called(keyword):
    def decoder(latent, **options):
        video = enlarge(latent).repeat(4, 2)
        return video if options.get(keyword) else video[:, :, 3:]

    def stream(decode, latent):
        starts = range(0, latent.shape[2], 2)
        return np.concatenate([decode(latent[:, :, t : t + 2], **{keyword: t}) for t in starts], 2)

    live = held(decoder, noise(1, 3, 6, 4, 4), tiler=stream)
    assert verdict(parity_of(live)) == verdict(geometry_of(live)) == ("pass",)


def test_an_encoders_tile_that_is_one_pixel_off_fails_geometry():
    def tiler(encode, picture):
        return tilers.encoder_bands(8)(encode, np.roll(picture, -1, -1))

    geometry = geometry_of(held(tilers.pooling_encoder, noise(3, 96, 32), tiler=tiler, **ENCODE))
    assert "is off by 1 px" in geometry.findings[0].message

import numpy as np
import pytest

from pytest_labgates.tiling.gates.parity import Trial, parity_of
from tests.tiling.support import held, verdict
from tests.tiling.tilers import causal, enlarge, noise

VIDEO = noise(1, 3, 12, 8, 8)


def named(decoder, latent, after=lambda picture: picture):
    """What is said of two bands whose picture is then changed by `after`."""

    def tiler(decode, latent):
        return after(np.concatenate([decode(half) for half in np.split(latent, 2, -2)], -2))

    live = held(decoder, latent, tiler=tiler, mode="close")
    message = Trial(live, live.tilings[0], explains=False).configured().findings[0].message
    return message.partition(": ")[2].rstrip(". ")


@pytest.mark.parametrize("frame", [0, 5, 11])
def test_an_error_in_one_frame_is_not_called_a_seam_in_a_row(frame):
    def flash(video):
        video[:, :, frame, 14:18] += 1
        return video

    assert named(enlarge, VIDEO, flash) == f"a blink at frame {frame}"


def test_a_colour_shift_has_its_channel_and_size():
    shift = np.float32([0, -0.125, 0]).reshape(3, 1, 1, 1)
    found = named(enlarge, VIDEO, lambda picture: picture + shift)
    assert found == "a colour shift of -0.125 in channel 1"


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([0, 0, *range(10)], "2 frames behind the one-shot video, from frame 1"),
        ([*range(5), *range(4, 11)], "1 frame behind the one-shot video, from frame 5"),
        ([*range(1, 12), 11], "1 frame ahead of the one-shot video, from frame 0"),
    ],
)
def test_a_lag(frames, words):
    assert named(enlarge, VIDEO, lambda video: video[:, :, frames]) == f"a lag of {words}"


def test_a_blink_at_each_chunk_boundary():
    parity = parity_of(held(causal, noise(1, 3, 13, 4, 4), tile_frames=[4], mode="close"))
    (tiling,) = parity.evidence.tilings
    assert "a blink at frames 13, 29, 45" in parity.findings[0].message
    assert np.flatnonzero(tiling.frame_errors)[:5].tolist() == [13, 14, 15, 16, 29]


def test_a_clamp_is_named_with_the_path_that_has_it():
    found = named(enlarge, VIDEO, lambda picture: picture.clip(-1.5, None))
    assert found == "a clamp that only the tiled path applies, to values below -1.5"


def test_a_clamp_within_the_limits_is_named_in_the_summary():
    def tiler(decode, latent):
        return np.concatenate([decode(half) for half in np.array_split(latent, 2, -2)], -2).clip(
            -3, 3
        )

    keys = {"mode": "blended", "min_psnr_db": 20, "max_seam_pct": 10}
    parity = parity_of(held(enlarge, VIDEO, tiler=tiler, **keys))
    assert verdict(parity) == ("pass",)
    assert "clamp" in parity.summary


def test_plain_noise_gets_no_name():
    def speckled(picture):
        return picture + np.random.default_rng(1).normal(0, 0.01, picture.shape).astype("f4")

    assert named(enlarge, VIDEO, speckled) == ""


@pytest.mark.parametrize("keys", [{}, {"mode": "close"}, {"mode": "blended", "min_psnr_db": 30}])
@pytest.mark.parametrize("picture", [np.arange(3).reshape(3, 1, 1), np.arange(8)])
def test_a_picture_that_is_the_same_in_every_tile_proves_nothing(keys, picture):
    live = held(lambda z: (0 * z + picture).astype("f4"), noise(3, 8, 8), tile_rows=[4], **keys)
    assert verdict(parity_of(live)) == ("inconclusive", "flat_picture")


def test_every_seam_with_an_error_is_named():
    def reads_a_row_up(latent):
        return enlarge(latent + np.roll(latent, 1, -2) * (np.arange(latent.shape[-2]) > 0)[:, None])

    live = held(reads_a_row_up, noise(3, 24, 8), tile_rows=[8], mode="close")
    assert "a seam at rows 32, 64." in parity_of(live).findings[0].message


def test_a_tie_at_the_extreme_is_no_clamp():
    latent = noise(3, 8, 8)
    latent[0, :2, 0] = 5.5
    assert "clamp" not in named(enlarge, latent, lambda picture: picture * np.float32(1.01))


def test_a_blink_over_the_seam_limit_is_told_to_add_context():
    live = held(causal, noise(1, 3, 13, 4, 4), tile_frames=[4], mode="blended", min_psnr_db=5)
    assert "Set `halo: 1`" in parity_of(live).findings[0].message


def test_a_solid_colour_with_faint_noise_proves_nothing_when_blended():
    def nearly_solid(latent):
        return latent * 1e-5 + np.float32([0, 0.5, 1]).reshape(3, 1, 1)

    live = held(nearly_solid, noise(3, 8, 8), tile_rows=[4], mode="blended", min_psnr_db=30)
    assert verdict(parity_of(live)) == ("inconclusive", "flat_picture")

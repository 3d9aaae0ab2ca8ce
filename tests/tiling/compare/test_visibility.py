import base64
import io

import numpy as np
import pytest

from pytest_labgates.core.declaration import schemas
from pytest_labgates.tiling import measure_parity
from pytest_labgates.tiling.compare.visibility import Display
from pytest_labgates.tiling.gates.geometry import geometry_of
from pytest_labgates.tiling.gates.parity import parity_of
from tests.tiling.support import held, verdict
from tests.tiling.tilers import SCALE, blending, centring, enlarge, gradient, noise

BLENDED = {"mode": "blended", "min_psnr_db": 20}
AXES = [("row", -2, SCALE), ("column", -1, SCALE), ("frame", -3, 1)]


@pytest.mark.parametrize(("name", "axis", "scale"), AXES)
@pytest.mark.parametrize(
    ("weight", "kind"),
    [(lambda t: t, "ramp"), (lambda t: 1 - t, "backwards"), (lambda t: t * 0 + 1, "hard_cut")],
)
def test_only_a_ramp_hides_a_seam(name, axis, scale, weight, kind):
    live = held(centring, gradient(axis), tiler=blending(weight, axis, scale), **BLENDED)
    parity, geometry = parity_of(live), geometry_of(live)
    assert verdict(parity) == (("pass",) if kind == "ramp" else ("fail", "seam"))
    assert verdict(geometry) == (("fail", "reversed_ramp") if kind == "backwards" else ("pass",))
    assert [(b.axis, b.kind) for b in geometry.evidence.tilings[0].blends] == [(name, kind)]


def test_a_ramp_is_reported_with_its_weights():
    live = held(enlarge, gradient(-2), tiler=blending(lambda t: t))
    (blend,) = geometry_of(live).evidence.tilings[0].blends
    assert (blend.start, blend.width) == (49, 15)
    assert blend.weights == pytest.approx(np.linspace(0, 1, 17), abs=1e-3)


@pytest.mark.parametrize("padding", ["constant", "edge", "reflect"])
def test_padded_tiles_are_no_backward_ramp(padding):
    def tiler(decode, latent):
        height = latent.shape[-2]
        padded = np.pad(latent, [(0, 0)] * 3 + [(0, -(height - 4) % 12 + 12), (0, 0)], padding)
        return blending(lambda t: t)(decode, padded)[..., : height * SCALE, :]

    assert verdict(geometry_of(held(enlarge, gradient(-2), tiler=tiler))) == ("pass",)


SKY = np.broadcast_to(np.linspace(0, 1, 256, dtype=np.float32)[:, None], (3, 256, 256))
WALL = np.broadcast_to(np.where(np.arange(256) < 200, 0.4, 0.9)[:, None], SKY.shape).astype("f4")
GRASS = SKY + noise(256, 256) / 20
RAMP = np.clip(np.arange(-96, 160, dtype=np.float32) / 64, 0, 1)
RIGHT, LOWER = np.arange(256) >= 128, np.arange(256)[:, None] >= 100
RED = np.float32([1, 0, 0])[:, None, None]


@pytest.fixture
def seen(lab, opened):
    """The tests that a pair of saved pictures fails."""

    def failed(oneshot, tiled, **keys):
        np.save(lab / "a.npy", tiled.astype(oneshot.dtype))
        np.save(lab / "b.npy", oneshot)
        parity = measure_parity(opened(tiled="a.npy", oneshot="b.npy", mode="blended", **keys))
        return {finding.message.split()[0] for finding in parity.findings}

    return failed


@pytest.mark.parametrize(
    ("oneshot", "error", "failed"),
    [
        (SKY, 0.03 * LOWER, {"step"}),
        (SKY, 0.015 * LOWER, set()),
        (SKY, np.pad(np.full((3, 3), 0.12), (100, 153)), {"speck"}),
        (SKY, np.pad(np.full((3, 3), 0.03), (100, 153)), set()),
        (SKY, np.pad(np.resize([0.1, -0.1], (1, 256)), [(100, 155), (0, 0)]), {"speck"}),
        (SKY[:, ::8].repeat(8, 1), 0.03 * (np.arange(256)[:, None] >= 128), {"step"}),
        (WALL, 0.04 * RAMP, {"tint"}),
        (WALL, 0.05 * RED * RAMP, {"tint"}),
        (WALL, 0.015 * RAMP, set()),
        (SKY, 0.04 * (RAMP[:, None] - 0.5), set()),
        (SKY, 0.03, {"tint"}),
        (SKY, 0.3 * (RAMP[:, None] - 0.5), {"tint"}),
        (GRASS, (SKY - GRASS) * RAMP / 2, set()),
        (GRASS, (SKY - GRASS) * RAMP, {"detail"}),
        (SKY, noise(256, 256) / 300, set()),
        (SKY, noise(256, 256) / 60, {"detail"}),
    ],
)
def test_what_shows_fails_with_no_number_set(seen, oneshot, error, failed):
    assert seen(oneshot, oneshot + error) == failed


@pytest.mark.parametrize("shown", [lambda x: x, lambda x: 2 * x - 1, lambda x: x / 50 + 3])
@pytest.mark.parametrize("highlight", [1, 100])
def test_the_scale_is_the_displays_whatever_the_highlights(seen, shown, highlight):
    sky = SKY.copy()
    sky[:, -40:, :100] *= highlight
    assert "step" in seen(shown(sky), shown(sky + 0.03 * LOWER))
    assert not seen(shown(sky), shown(sky + 0.015 * LOWER))


def test_a_dull_picture_is_not_stretched_where_its_display_is_known():
    assert Display.of((SKY[None, :, None] * 30).astype(np.uint8)) == Display(0, 255)
    assert Display.of(SKY[None, :, None] / 2) == Display(0, 1)


@pytest.mark.parametrize(("limit", "failed"), [(6.26, set()), (6.24, {"step"})])
def test_a_psnr_replaces_the_tests_of_tint_and_detail_but_not_the_seams(seen, limit, failed):
    assert seen(WALL, WALL + RIGHT / 16, min_psnr_db=20, max_seam_pct=limit) == failed


def test_an_edge_that_a_tile_draws_a_little_higher_is_no_seam(seen):
    tiled = WALL.copy()
    tiled[:, 198] += 0.1
    assert not seen(WALL, tiled, min_psnr_db=20)
    tiled[:, 98] += 0.1
    assert seen(WALL, tiled, min_psnr_db=20) == {"step"}


def test_motion_hides_a_small_step_in_time(seen):
    clip = np.stack([np.roll(SKY[:, :64:2, :32] * 4, 8 * frame, 1) for frame in range(4)], 1)
    flash = 0.03 * (np.arange(4) == 2)[:, None, None]
    still = clip[:, [0] * 4]
    assert seen(still, still + flash, min_psnr_db=20) == {"step"}
    fading = still / 2 + np.arange(4, dtype=np.float32)[:, None, None] / 8
    assert not seen(fading, fading + flash, min_psnr_db=20)


def halves(decode, latent):
    return np.concatenate(
        [decode(latent[..., y : y + 16, :]) for y in range(0, latent.shape[-2], 16)], -2
    )


def washed_out(latent):
    """Loses a tile's own level, as a decoder does whose tiles are too small."""
    return enlarge(latent - latent.mean() * 0.8)


@pytest.mark.parametrize(
    ("decoder", "tiler", "words"),
    [
        (centring, blending(lambda t: 1 - t), "the fault is in how they are joined"),
        (centring, halves, "overlap and fade them"),
        (washed_out, blending(lambda t: t), "the tiler is not at fault"),
        (washed_out, blending(lambda t: t * 0 + 1), "A plain ramp is better"),
    ],
)
def test_a_finding_says_whose_fault_it_is(decoder, tiler, words):
    parity = parity_of(held(decoder, gradient(-2), tiler=tiler, mode="blended"))
    assert parity.status == "fail"
    assert words in parity.findings[0].message


def test_thumbnails_are_pngs_of_the_pictures_and_stay_small():
    image = pytest.importorskip("PIL.Image")
    latent = noise(1, 3, 2, 40, 200) + gradient(-2, (1, 3, 2, 8, 200)) * 9
    parity = parity_of(held(centring, latent, tiler=blending(lambda t: t * 0 + 1), **BLENDED))
    thumbnails = parity.evidence.thumbnails

    def pixels(png):
        return np.asarray(image.open(io.BytesIO(base64.b64decode(png)))).astype(int)

    whole, zoom = pixels(thumbnails.whole.oneshot), pixels(thumbnails.zoom.difference)
    assert whole.shape == (16, 80, 3)
    assert (np.diff(whole.mean(axis=(1, 2))) > 0).all()
    assert (np.flatnonzero(np.diff(zoom[:, 0])) + 1).tolist() == [16]


def test_evidence_is_capped_however_long_the_video():
    live = held(lambda z: z - z.mean(), noise(1, 3, 250, 2, 2), tile_frames=[2], **BLENDED)
    parity = parity_of(live)
    (tiling,) = parity.evidence.tilings
    assert (len(tiling.frame_errors), tiling.frames_per_error) == (84, 3)
    assert len(schemas.to_json(parity.evidence)) < 90_000


@pytest.mark.parametrize(("name", "axis", "scale"), AXES)
@pytest.mark.parametrize(
    ("weight", "expected"), [(lambda t: t, ("pass",)), (lambda t: t * 0 + 1, ("fail", "seam"))]
)
def test_more_contrast_is_a_seam_only_at_a_cut(name, axis, scale, weight, expected):
    """Stripes, whose every edge is five times the jump of the error there."""
    latent = np.cos(np.pi * (gradient(axis) + 1) * 39 / 2)

    def normalising(latent):
        return enlarge(latent * (1.2 if latent.shape[axis] < 40 else 1))

    keys = {"tiler": blending(weight, axis, scale), "mode": "blended", "min_psnr_db": 15}
    assert verdict(parity_of(held(normalising, latent, **keys))) == expected


def test_a_jump_far_from_every_seam_is_not_blamed_on_the_blend():
    def dark_first_row(latent):
        picture = enlarge(latent)
        if latent.shape[-2] < 40 and latent.min() == -1:
            picture[..., :2, :] -= 0.5
        return picture

    parity = parity_of(held(dark_first_row, gradient(-2), tiler=blending(lambda t: t), **BLENDED))
    assert verdict(parity) == ("fail", "mismatch")
    assert "the tiler is not at fault" in parity.findings[0].message


def test_an_even_mix_of_two_tiles_is_an_average_with_a_cut_at_each_end():
    live = held(centring, gradient(-2), tiler=blending(lambda t: t * 0 + 0.5), **BLENDED)
    assert geometry_of(live).evidence.tilings[0].blends[0].kind == "average"
    assert verdict(parity_of(live)) == ("fail", "seam")

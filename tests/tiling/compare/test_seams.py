import base64
import io

import numpy as np
import pytest

from pytest_labgates.core.declaration import schemas
from pytest_labgates.tiling.compare.places import Seams
from pytest_labgates.tiling.compare.profile import profile_of
from pytest_labgates.tiling.diagnose.blends import Shading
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
    assert kind == "ramp" or parity.evidence.tilings[0].jump.axis == name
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


@pytest.mark.parametrize(("limit", "expected"), [(6.25, ("pass",)), (6.24, ("fail", "seam"))])
def test_the_limit_is_a_share_of_the_range(lab, opened, limit, expected):
    oneshot = np.broadcast_to(np.arange(65, dtype=np.float32), (3, 64, 65))
    tiled = oneshot.copy()
    tiled[1, 40:] += 4
    np.save(lab / "a.npy", tiled)
    np.save(lab / "b.npy", oneshot)
    saved = opened(tiled="a.npy", oneshot="b.npy", max_seam_pct=limit, **BLENDED)
    parity = parity_of(saved.source)
    assert verdict(parity) == expected
    place = parity.evidence.tilings[0].jump.place
    assert (parity.evidence.seam_pct, place.row, place.channel) == (6.25, 40, 1)


def test_noise_is_no_seam_but_a_short_step_is():
    flat = np.zeros((64, 100), np.float32)
    step = flat.copy()
    step[20:, 68:] = 1
    assert profile_of(step, flat, False, 1).jump.pct == 100
    speckle = np.indices(flat.shape).sum(axis=0) % 2
    assert profile_of(speckle.astype(np.float32), flat, False, 1).jump is None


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
    live = held(lambda z: z - z.mean(), noise(1, 3, 250, 80, 80), tile_frames=[2], **BLENDED)
    parity = parity_of(live)
    (tiling,) = parity.evidence.tilings
    assert (tiling.seam_count, len(tiling.frame_seams)) == (124, 100)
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

    keys = {"tiler": blending(weight, axis, scale), "mode": "blended", "min_psnr_db": 10}
    assert verdict(parity_of(held(normalising, latent, **keys))) == expected


def test_an_edge_that_a_tile_draws_a_little_higher_is_no_seam():
    oneshot = np.zeros((100, 40), np.float32)
    oneshot[80:] = 1
    tiled = oneshot.copy()
    tiled[78] = 0.2
    assert profile_of(tiled, oneshot, False, 1, Seams(rows=[(40, 50)])).jump is None
    for seams in (Seams(rows=[(78, 78)], cuts={-2: [78]}), None):
        assert profile_of(tiled, oneshot, False, 1, seams).jump.pct == pytest.approx(20)


def test_a_jump_far_from_every_seam_is_not_blamed_on_the_blend():
    def dark_first_row(latent):
        picture = enlarge(latent)
        if latent.shape[-2] < 40 and latent.min() == -1:
            picture[..., :2, :] -= 0.5
        return picture

    parity = parity_of(held(dark_first_row, gradient(-2), tiler=blending(lambda t: t), **BLENDED))
    assert verdict(parity) == ("fail", "seam")
    assert "a ramp will not help" in parity.findings[0].message


@pytest.mark.parametrize("shape", [(32, 40, 3), (2, 32, 40, 4)])
def test_saved_pictures_with_their_channels_last_need_no_setting(lab, opened, shape):
    colour = np.broadcast_to(np.arange(shape[-1], dtype=np.float32), shape)
    stepped = colour.copy()
    stepped[..., 16:, :, :] += 0.25
    np.save(lab / "a.npy", stepped)
    np.save(lab / "b.npy", colour)
    parity = parity_of(opened(tiled="a.npy", oneshot="b.npy", **BLENDED).source)
    assert verdict(parity) == ("fail", "flat_picture", "seam")
    assert parity.evidence.tilings[0].jump.place.row == 16


def test_a_ramp_whose_steps_are_as_small_as_the_rounding_is_no_average():
    line = np.clip(np.arange(-10, 110), 0, 100) / 256
    shading = Shading(-2, line, tiles=[], shades=line[[0, -1]], rounding=1 / 256)
    assert shading.blend().kind == "ramp"


def test_an_even_mix_of_two_tiles_is_an_average_with_a_cut_at_each_end():
    live = held(centring, gradient(-2), tiler=blending(lambda t: t * 0 + 0.5), **BLENDED)
    assert geometry_of(live).evidence.tilings[0].blends[0].kind == "average"
    line = np.repeat([0, 0.5, 1], 4)
    assert Shading(-2, line, tiles=[], shades=line[[0, -1]], rounding=0).cuts() == [4, 8]


def test_a_step_right_after_the_first_frame_is_seen():
    oneshot = np.zeros((1, 4, 8, 8), np.float32)
    tiled = oneshot.copy()
    tiled[:, 1:] = 1
    jump = profile_of(tiled, oneshot, True, 1).jump
    assert (jump.axis, jump.position) == ("frame", 1)

import sys
from functools import partial

import numpy as np
import pytest

from pytest_labgates.tiling import measure_parity
from pytest_labgates.tiling.gates.parity import parity_of
from tests.tiling.support import TORCH, held, refusal, verdict
from tests.tiling.tilers import enlarge, gradient, noise


@pytest.mark.parametrize(
    "way", [{"tile_rows": [1, 4, 13]}, {"tiler": "columns"}, {"tiler": "frames"}, {"loop": "Bands"}]
)
def test_a_local_decoder_is_bit_exact_however_it_is_tiled(opened, way):
    parity = measure_parity(opened(**way))
    assert verdict(parity) == ("pass",)
    assert (parity.evidence.bit_exact, parity.evidence.max_abs_error) == (True, 0)
    assert parity.evidence.psnr_db is parity.evidence.min_halo is None
    assert all(tiling.decoder_calls > 1 for tiling in parity.evidence.tilings)


@pytest.mark.parametrize(
    ("tiler", "code"),
    [("drops_ragged", "wrong_shape"), ("doubles", "wrong_dtype"), ("leaves_nan", "non_finite")],
)
def test_shape_dtype_and_finiteness_come_before_any_tolerance(opened, tiler, code):
    parity = measure_parity(opened(tiler=tiler, mode="close", atol=3))
    assert verdict(parity) == ("fail", code)
    assert parity.evidence.max_abs_error is None


def test_equal_infinities_are_no_match(opened):
    assert verdict(measure_parity(opened(decoder="infinite", tile_rows=[4]))) == (
        "fail",
        "non_finite",
    )


@pytest.mark.parametrize(
    "way",
    [
        {"tiler": "whole"},
        {"tiler": "tiles_for_show"},
        {"tiler": "ignores_decode"},
        {"tile_rows": [4, 14]},
        {"tile_rows": [4], "halo": 6},
    ],
)
def test_a_run_that_never_tiled_proves_nothing(opened, way):
    parity = measure_parity(opened(**way))
    assert verdict(parity) == ("inconclusive", "not_tiled")
    assert parity.summary.startswith("nothing was tiled")


@pytest.mark.parametrize("keys", [{"decoder": "black"}, {"mode": "close", "atol": 100}])
def test_a_picture_with_no_contrast_proves_nothing(opened, keys):
    parity = measure_parity(opened(tile_rows=[4], **keys))
    assert verdict(parity) == ("inconclusive", "flat_picture")


@pytest.mark.parametrize(
    "keys", [{"tiler": "spoils_its_latent"}, {"decoder": "reuses_its_buffer", "tile_rows": [4]}]
)
def test_shared_memory_cannot_make_the_two_sides_agree(opened, keys):
    assert verdict(measure_parity(opened(**keys))) == ("fail", "mismatch")


def test_a_reused_buffer_changes_no_picture_before_it_is_judged(opened):
    decoder = opened(decoder="reuses_its_buffer", tile_rows=[4])
    oneshot = decoder.oneshot().copy()
    decoder.tiled()
    assert np.array_equal(decoder.oneshot(), oneshot)
    assert verdict(measure_parity(opened(tiler="reuses_its_canvas"))) == ("pass",)


def test_one_exact_tiling_does_not_make_the_subject_exact(opened):
    evidence = measure_parity(opened(decoder="centred", tile_rows=[14, 7])).evidence
    assert [evidence.bit_exact, *(t.bit_exact for t in evidence.tilings)] == [False, True, False]


def test_an_error_is_located(opened):
    parity = measure_parity(opened(tiler="darker_spot"))
    (tiling,) = parity.evidence.tilings
    assert verdict(parity) == ("fail", "mismatch")
    assert "row 21, column 7, frame 1, channel 2" in parity.findings[0].message
    assert (tiling.row_seams, tiling.column_seams) == ([(16, 16), (32, 32), (48, 48)], [])


def test_the_worst_tiling_gives_the_figures_and_each_fails_on_its_own(opened):
    parity = measure_parity(opened(decoder="centred", tile_rows=[7, 1]))
    mild, severe = parity.evidence.tilings
    assert [finding.where for finding in parity.findings] == ["tile_rows=7", "tile_rows=1"]
    assert parity.evidence.max_abs_error == severe.max_abs_error > mild.max_abs_error
    assert parity.evidence.psnr_db == severe.psnr_db < mild.psnr_db
    assert f"{severe.max_abs_error:.3g}" in parity.summary


@pytest.fixture
def saved(lab, opened):
    """Judge a ramp from 0 to 1 against itself after `change`."""

    def judge(change, **keys):
        oneshot = np.linspace(0, 1, 3 * 16 * 16, dtype=np.float32).reshape(3, 16, 16)
        tiled = oneshot.copy()
        change(tiled)
        np.save(lab / "oneshot.npy", oneshot)
        np.save(lab / "tiled.npy", tiled)
        return measure_parity(opened(tiled="tiled.npy", oneshot="oneshot.npy", **keys))

    return judge


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("atol", "status"), [(0.25, "pass"), (0.2499, "fail")])
def test_close_is_two_sided_and_includes_its_limit(saved, sign, atol, status):
    assert saved(lambda tiled: tiled.put(0, sign / 4), mode="close", atol=atol).status == status


@pytest.mark.parametrize("value", [-0.0, 1e-45])
def test_exact_means_bits(saved, value):
    parity = saved(lambda tiled: tiled.put(0, value))
    assert verdict(parity) == ("fail", "mismatch")
    assert not parity.evidence.bit_exact


@pytest.mark.parametrize(("limit", "status"), [(39.99, "pass"), (40.01, "fail")])
def test_blended_judges_psnr_against_the_range_of_the_picture(saved, limit, status):
    parity = saved(lambda tiled: np.add(tiled, 0.01, out=tiled), mode="blended", min_psnr_db=limit)
    assert parity.status == status
    assert parity.evidence.psnr_db == pytest.approx(40, abs=1e-3)


def test_an_error_too_large_to_square_fails(saved):
    parity = saved(lambda tiled: tiled.put(5, 1e30), mode="blended", min_psnr_db=1)
    assert verdict(parity) == ("fail", "non_finite")


def test_saved_blended_pictures_with_the_same_bits_prove_nothing(saved):
    assert verdict(saved(lambda tiled: None, mode="close")) == ("pass",)
    assert verdict(saved(lambda tiled: None, mode="blended")) == ("inconclusive", "not_tiled")


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, ("pass",)),
        ({"min_psnr_db": 10}, ("pass",)),
        ({"min_psnr_db": 30, "max_seam_pct": 500}, ("pass",)),
        ({"min_psnr_db": 5, "max_seam_pct": 500}, ("inconclusive", "loose_limits")),
    ],
)
def test_limits_under_which_a_blank_tile_would_pass_prove_nothing(limits, expected):
    live = held(enlarge, gradient(-2), tile_rows=[8], mode="blended", **limits)
    assert verdict(parity_of(live)) == expected


def joined(axis, length, halo=lambda start, total: 1):
    """Cuts an axis of a BCTHW latent, for a decoder that keeps its size."""

    def tiler(decode, latent):
        parts, total = [], latent.shape[axis]
        for start in range(0, total, length):
            before = min(start, halo(start, total))
            tile = decode(latent.take(range(start - before, min(start + length, total)), axis))
            parts.append(np.delete(tile, range(before), axis))
        return np.concatenate(parts, axis)

    return tiler


def reads_back(axis):
    return lambda latent: latent + np.insert(np.delete(latent, -1, axis), 0, 0, axis) / 2


@pytest.mark.parametrize("mode", ["exact", "blended"])
@pytest.mark.parametrize(("axis", "unit", "length"), [(2, "frame", 30), (4, "column", 64)])
def test_an_axis_that_the_latent_is_too_short_to_cut_is_cut_in_a_longer_one(
    mode, axis, unit, length
):
    def parity(halo):
        def tiler(decode, latent):
            return joined(axis, length, lambda *_: halo)(lambda z: joined(3, 8)(decode, z), latent)

        return parity_of(held(reads_back(axis), noise(1, 3, 2, 16, 8), tiler=tiler, mode=mode))

    assert verdict(parity(1)) == ("pass",)
    red = parity(0)
    assert (red.status, red.evidence.tilings[0].bit_exact) == ("fail", True)
    assert unit in red.findings[0].message


@pytest.mark.parametrize(
    "is_large", [lambda h, w: w > 64, lambda h, w: h * w > 64**2, lambda h, w: min(h, w) > 32]
)
def test_an_axis_that_is_cut_only_past_a_threshold_is_decoded_past_it(is_large):
    def parity(halo):
        def tiler(decode, latent):
            width = 8 if is_large(*latent.shape[-2:]) else latent.shape[-1]
            return joined(4, width, lambda *_: halo)(lambda z: joined(3, 8)(decode, z), latent)

        return verdict(parity_of(held(reads_back(4), noise(1, 3, 1, 16, 8), tiler=tiler)))

    assert (parity(1), parity(0)) == (("pass",), ("fail", "mismatch"))


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [(lambda p: p[::-1], "how a batch is put together"), (lambda p: p[..., ::-1, :], "misplaces")],
)
def test_no_ramp_is_advised_for_pixels_in_the_wrong_place(spoil, advice):
    def tiler(decode, latent):
        return spoil(joined(3, 8)(decode, latent))

    parity = parity_of(held(np.copy, gradient(-2), tiler=tiler, mode="blended"))
    assert advice in parity.findings[0].message


@pytest.mark.parametrize("axis", [2, 3, 4])
def test_a_ragged_last_tile_is_decoded(axis):
    tiler = joined(axis, 4, lambda start, total: int(start + 4 <= total))
    parity = parity_of(held(reads_back(axis), noise(1, 3, 12, 12, 12), tiler=tiler))
    assert (verdict(parity), parity.evidence.tilings[0].bit_exact) == (("fail", "mismatch"), True)


@pytest.mark.parametrize("mode", ["close", "blended"])
@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda picture: picture[::-1], "mismatch"),
        (lambda picture: picture[:1], "wrong_shape"),
        (lambda picture: picture.squeeze(0)[None], "tiler_raised"),
    ],
)
def test_a_batch_of_two_is_decoded(mode, spoil, code):
    def tiler(decode, latent):
        return spoil(joined(3, 8)(decode, latent))

    parity = parity_of(held(np.copy, gradient(-2), tiler=tiler, mode=mode))
    assert verdict(parity)[:2] == ("fail", code)
    assert " at 2×3×1×" in parity.findings[0].where


def test_a_blended_batch_need_only_look_as_its_items_do_alone():
    def decoder(latent):
        """Tints each tile of a picture that fades upwards, as only the flipped one does."""
        falls = latent[..., :1, :] > latent[..., -1:, :]
        return latent + np.float32(latent.shape[-2] < 9) * falls

    live = held(decoder, gradient(-2), tiler=joined(3, 8, lambda *_: 0), mode="blended")
    assert verdict(parity_of(live)) == ("pass",)


def test_a_seam_that_each_item_has_alone_is_not_blamed_on_the_batch():
    def decoder(latent):
        padded = np.pad(latent, [(0, 0)] * 3 + [(1, 1), (0, 0)])
        mixed = latent + np.float32(0.3) * (padded[..., :-2, :] + padded[..., 2:, :])
        return mixed.repeat(2, -1).repeat(2, -2)

    latent = noise(1, 3, 1, 24, 24)
    parity = parity_of(held(decoder, latent, tiler=joined(3, 8, lambda *_: 0), mode="blended"))
    assert verdict(parity)[:2] == ("fail", "seam")
    assert not [finding for finding in parity.findings if "batch" in finding.message]


def test_a_derived_latent_that_the_decoder_refuses_is_a_fact():
    def decoder(latent):
        assert len(latent) == 1
        return latent.copy()

    parity = parity_of(held(decoder, noise(1, 3, 1, 16, 4), tiler=joined(3, 8)))
    assert verdict(parity) == ("pass",)
    assert {shape[0] for shape in parity.evidence.refused_shapes} == {2}


@pytest.mark.parametrize(
    "size", [(1, 64, 64), (1, 64, 32), (1, 96, 8), (1, 8, 96), (4, 64, 8), (4, 40, 40)], ids=str
)
def test_parity_decodes_at_most_four_times_the_subjects_two_pictures(size):
    cells = []

    def decoder(latent):
        cells.append(latent[:, 0].size)
        return latent.copy()

    def tiler(decode, latent):
        return joined(2, 8)(lambda z: joined(4, 32)(lambda t: joined(3, 32)(decode, t), z), latent)

    live = held(decoder, noise(1, 3, *size), tiler=tiler, axes="BCTHW")
    cells.clear()
    parity = parity_of(live)
    longest = np.max([size, *(tiling.shape[2:] for tiling in parity.evidence.derived)], axis=0)
    assert (verdict(parity), *(longest > [8, 32, 32])) == (("pass",), True, True, True)
    assert sum(cells) <= 4 * 2 * np.prod(size)


@pytest.mark.parametrize("width", [2, 8])
@pytest.mark.parametrize(
    "takes",
    [lambda shape: shape[2] == 6, lambda shape: shape[4] in (2, 8, 16)],
    ids=["clip", "tile"],
)
def test_a_decoder_that_refuses_the_cheapest_latent_gets_another(width, takes):
    def decoder(latent):
        assert takes(latent.shape)
        return reads_back(4)(latent)

    def tiler(decode, latent):
        return joined(4, 8, lambda *_: 0)(partial(joined(3, 8), decode), latent)

    parity = parity_of(held(decoder, noise(1, 3, 6, 16, width), tiler=tiler, axes="BCTHW"))
    assert (verdict(parity), bool(parity.evidence.refused_shapes)) == (("fail", "mismatch"), True)


def test_a_corner_that_the_subjects_latent_lacks_is_decoded():
    def tiler(decode, latent):
        """A tile has its halo above and to the left, but not between the two."""
        spoilt = latent.copy()
        spoilt[..., 7:8, 7:8] = 0
        right, wrong = (joined(4, 8)(partial(joined(3, 8), decode), z) for z in (latent, spoilt))
        right[..., 8:, 8:] = wrong[..., 8:, 8:]
        return right

    def diagonal(latent):
        return reads_back(3)(reads_back(4)(latent))

    parity = parity_of(held(diagonal, noise(1, 3, 1, 16, 8), tiler=tiler))
    assert (verdict(parity), parity.evidence.tilings[0].bit_exact) == (("fail", "mismatch"), True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_is_held_to_its_limit(opened):
    keys = {"decoder": "hungry", "latent_shape": [1, 4, 64, 64], "max_memory_mb": 20}
    parity = measure_parity(opened(tile_rows=[8, 32], **keys))
    assert [(f.code, f.where) for f in parity.findings] == [("over_memory", "tile_rows=32")]
    peaks = [tiling.cost.peak_bytes for tiling in parity.evidence.tilings]
    assert peaks == pytest.approx([2**23, 2**25], rel=0.15)


@pytest.mark.parametrize(
    ("loop", "code"),
    [
        ("NeverEnds", "bad_code"),
        ("Idles", "bad_code"),
        ("EndsWithNone", "bad_code"),
        ("NoVideo", "bad_code"),
        ("NoOutputs", "bad_code"),
        ("Done", "bad_code"),
    ],
)
def test_a_loop_that_breaks_the_protocol_is_an_error(opened, loop, code):
    assert refusal(lambda: measure_parity(opened(loop=loop))).code == code


def test_a_loop_that_decodes_for_ever_is_stopped_early(opened):
    assert "after 897 steps" in refusal(lambda: measure_parity(opened(loop="NeverEnds"))).message


def test_a_numpy_loop_can_drive_a_torch_decoder(opened):
    pytest.importorskip("torch")
    parity = measure_parity(opened(decoder="insists_on_pins", loop="NumpyBands", **TORCH))
    assert verdict(parity) == ("pass",)

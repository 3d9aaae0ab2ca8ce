import numpy as np
import pytest

from pytest_labgates.tiling import measure_parity
from tests.tiling.support import TORCH, refusal, verdict, warnings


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
    assert (
        "row 21, column 7, frame 1, channel 2, 5 pixels from a seam" in parity.findings[0].message
    )
    assert (tiling.row_seams, tiling.column_seams) == ([(16, 16), (32, 32), (48, 48)], [])
    assert tiling.differing_values == 1
    assert tiling.channel_bias == pytest.approx([0, 0, -0.5 / (2 * 56 * 48)])
    profile = parity.artifacts["error_profile"].to_pylist()
    assert {(row["axis"], row["index"]) for row in profile if row["max_abs_error"]} == {
        ("row", 21),
        ("column", 7),
        ("frame", 1),
        ("channel", 2),
    }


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


def test_an_error_whose_psnr_cannot_be_computed_fails(saved):
    parity = saved(lambda tiled: tiled.put(0, 1e-30), mode="blended", min_psnr_db=1)
    assert (verdict(parity), parity.evidence.psnr_db) == (("fail", "mismatch"), None)


def test_an_error_too_large_to_square_fails(saved):
    parity = saved(lambda tiled: tiled.put(5, 1e30), mode="blended", min_psnr_db=1)
    assert verdict(parity) == ("fail", "non_finite")


@pytest.mark.parametrize(
    ("keys", "missed"),
    [
        ({"mode": "close"}, []),
        ({"mode": "close", "atol": 0.0205}, ["tinted_tile"]),
        ({"mode": "close", "atol": 0.3}, ["doubled_seam_row", "tinted_tile"]),
        ({"mode": "blended", "min_psnr_db": 50}, []),
        ({"mode": "blended", "min_psnr_db": 43}, ["doubled_seam_row"]),
        ({"mode": "blended", "min_psnr_db": 10}, ["doubled_seam_row", "tinted_tile", "blank_tile"]),
    ],
)
def test_a_tolerance_that_would_let_a_planted_fault_through_warns(saved, keys, missed):
    parity = saved(lambda tiled: None, **keys)
    planted = parity.evidence.tilings[0].planted_faults
    assert verdict(parity) == ("pass",)
    assert [fault.fault for fault in planted if not fault.caught] == missed
    assert [finding.code for finding in warnings(parity)] == ["loose_tolerance"] * len(missed)


def test_a_planted_fault_has_the_figures_of_a_real_one(lab, opened):
    keys = {"mode": "blended", "min_psnr_db": 10}
    decoder = opened(decoder="centred", tile_rows=[4], **keys)
    blank = measure_parity(decoder).evidence.tilings[0].planted_faults[-1]
    tiled = decoder.tiled()["tile_rows=4"]
    tiled[..., :16, :] = 0
    np.save(lab / "tiled.npy", tiled)
    np.save(lab / "oneshot.npy", decoder.oneshot())
    real = measure_parity(opened(tiled="tiled.npy", oneshot="oneshot.npy", **keys)).evidence
    assert (blank.max_abs_error, blank.psnr_db) == pytest.approx((real.max_abs_error, real.psnr_db))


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

import itertools

import numpy as np
import pytest

from pytest_labgates.tiling import measure_geometry
from pytest_labgates.tiling.gates.geometry import geometry_of
from tests.tiling import models
from tests.tiling.support import TORCH, held, refusal, verdict
from tests.tiling.tilers import enlarge, noise

SQUARE = [4, 2, 16, 12]


@pytest.mark.parametrize(
    "keys",
    [
        {"tiler": "columns"},
        {"tiler": "averaged"},
        {"tiler": "frames", "decoder": "in_time"},
        {"tiler": "bands", "decoder": "centred"},
        {"tiler": "half_canvas", "latent_shape": [4, 1, 120, 2]},
        {"loop": "Bands"},
    ],
)
def test_a_right_tiler_passes_at_every_size_whatever_the_decoder(opened, keys):
    geometry = measure_geometry(opened(**keys))
    assert verdict(geometry) == ("pass",)
    assert geometry.sound == geometry.evidence.sizes_tested > 5


def test_a_torch_tiler_runs_in_float32_whatever_is_served(opened):
    pytest.importorskip("torch")
    keys = {"decoder": "with_global_modules", "tiler": "torch_bands", "dtype": "bfloat16"}
    assert verdict(measure_geometry(opened(**keys, **TORCH))) == ("pass",)


@pytest.mark.parametrize(
    ("tiler", "code"), [("drops_ragged", "wrong_shape"), ("trips_on_ragged", "tiler_raised")]
)
def test_the_smallest_ragged_size_that_fails_is_found_from_one_that_works(opened, tiler, code):
    geometry = measure_geometry(opened(tiler=tiler, latent_shape=SQUARE))
    assert code in verdict(geometry)
    sizes = [finding.where.rpartition(" ")[2] for finding in geometry.findings]
    assert {f"4×2×{n}×2" for n in range(5, 21) if n % 4} <= {*sizes}
    assert not {"4×2×16×12", "4×2×8×2"} & {*sizes}
    assert len(sizes) == geometry.evidence.sizes_failed


def test_the_subjects_own_size_comes_first(opened):
    assert measure_geometry(opened(tiler="drops_ragged")).findings[0].where.endswith("4×2×14×12")


@pytest.mark.parametrize("decoder", ["local", "grey"])
@pytest.mark.parametrize(("tiler", "offset"), [("mirrors_columns", 11), ("reverses_frames", 1)])
def test_misplaced_pixels_are_measured_in_latent_cells(opened, decoder, tiler, offset):
    geometry = measure_geometry(opened(decoder=decoder, tiler=tiler))
    assert verdict(geometry) == ("fail", "wrong_pixels")
    assert f"off by {offset} latent cells" in geometry.findings[0].message


@pytest.mark.parametrize("tiler", ["dim_blend", "leaves_nan"])
def test_bad_blend_weights_fail(opened, tiler):
    assert verdict(measure_geometry(opened(tiler=tiler))) == ("fail", "wrong_pixels")


@pytest.mark.parametrize(
    ("tiler", "takes"),
    [
        ("needs_a_whole_tile", lambda height, width: min(height, width) >= 4),
        ("trips_on_one_tile", lambda height, width: height != 4),
        ("fixed_width", lambda height, width: width == 12),
    ],
)
def test_a_tiler_may_refuse_only_the_sizes_that_its_decoder_refuses(tiler, takes):
    def choosy(latent):
        assert takes(*latent.shape[-2:])
        return models.enlarge(latent)

    tiler, latent = getattr(models, tiler), noise(*SQUARE)
    assert geometry_of(held(models.enlarge, latent, tiler=tiler)).status == "fail"
    geometry = geometry_of(held(choosy, latent, tiler=tiler))
    assert verdict(geometry) == ("pass",)
    assert geometry.evidence.tilings[0].sizes_refused


def in_bands(decode, latent):
    tops = range(0, latent.shape[-2], 4)
    return np.concatenate([decode(latent[..., top : top + 4, :]) for top in tops], -2)


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda p: p[: max(len(p) // 2 * 2, 1)], "wrong_shape"),
        (lambda p: p[[0, *range(len(p) - 1, 0, -1)]], "wrong_pixels"),
        (lambda p: p[:, :, 0] if p.shape[2] == 1 else p, "wrong_shape"),
        (lambda p: p.astype(np.float16) if p.shape[-2] > 64 else p, "wrong_dtype"),
        (lambda p: p * (np.arange(p.shape[-2]) < 800)[:, None], "wrong_pixels"),
    ],
    ids=["odd batch", "order of a batch", "one frame", "canvas of a large one", "a late tile"],
)
def test_a_fault_that_needs_another_kind_of_request_is_found(spoil, code):
    live = held(enlarge, noise(1, 3, 4, 8, 4), tiler=lambda *both: spoil(in_bands(*both)))
    assert verdict(geometry_of(live)) == ("fail", code)


def test_red_and_blue_may_not_change_places():
    live = held(enlarge, noise(1, 3, 8, 4), tiler=lambda *both: in_bands(*both)[:, ::-1])
    assert verdict(geometry_of(live)) == ("fail", "wrong_pixels")


def test_the_sweep_keeps_the_full_width_where_a_slim_one_is_not_tiled(opened):
    assert measure_geometry(opened(tiler="ragged_if_large", latent_shape=SQUARE)).status == "fail"


def test_half_precision_never_excuses_a_whole_cell(opened):
    decoder = opened(tiler="half_canvas_one_row_off", latent_shape=[4, 1, 5, 1024])
    assert measure_geometry(decoder).findings[0].where.endswith("4×1×5×1024")


def test_a_tiler_that_does_not_tile_proves_nothing(opened):
    assert verdict(measure_geometry(opened(tiler="whole"))) == ("inconclusive", "not_tiled")


def test_a_decoder_that_no_enlargement_imitates_is_an_error(opened):
    decoder = opened(decoder="one_row_more", tiler="bands")
    assert refusal(lambda: measure_geometry(decoder)).code == "bad_setting"


def squares(wrong_if):
    """A tiler of 4×4 squares that blanks a corner pixel of some sizes."""

    def tiler(decode, latent):
        tops, lefts = (range(0, length, 4) for length in latent.shape[-2:])
        picture = np.block([[decode(latent[:, y : y + 4, x : x + 4]) for x in lefts] for y in tops])
        picture[:, -1, -1] *= not wrong_if(*latent.shape[-2:])
        return picture

    return tiler


@pytest.mark.parametrize(
    ("shape", "wrong_if"),
    [
        ((8, 8), lambda height, width: min(height, width) > 4 and height % 4 and width % 4),
        ((8, 8), lambda height, width: height > 8 and height % 4 == 3),
        ((8, 8), lambda height, width: width > 16),
        ((8, 4), lambda height, width: width > 4),
    ],
    ids=["both ragged", "larger and ragged", "many tiles", "an axis that is not cut yet"],
)
def test_faults_at_sizes_unlike_the_subjects_are_found(shape, wrong_if):
    geometry = geometry_of(held(enlarge, noise(3, *shape), tiler=squares(wrong_if)))
    assert verdict(geometry) == ("fail", "wrong_pixels")
    assert not geometry.findings[0].where.endswith(f"3×{shape[0]}×{shape[1]}")


def with_halo(ends):
    """Squares of 4 cells. `ends(y, x, height, width)` is each one's halo on its four sides."""

    def tiler(decode, latent):
        def tile(y, x):
            up, down, left, right = ends(y, x, *latent.shape[1:])
            up, left = min(up, y), min(left, x)
            picture = decode(latent[:, y - up : y + 4 + down, x - left : x + 4 + right])
            return picture[:, up : up + 4, left : left + 4]

        tops, lefts = (range(0, length, 4) for length in latent.shape[1:])
        return np.block([[tile(y, x) for x in lefts] for y in tops])

    return tiler


def blur(latent):
    padded = np.pad(latent, [(0, 0), (1, 1), (1, 1)])
    return padded[:, :-2, :-2] + padded[:, 2:, 2:]


@pytest.mark.parametrize(
    ("shape", "ends"),
    [
        ((8, 8), lambda y, x, height, width: (1, 1, 1, x + 4 < height)),
        ((8, 8), lambda y, x, height, width: (1, y + 5 < height, 1, 1)),
        ((8, 8), lambda y, x, height, width: (y < 8, 1, 1, 1)),
        ((8, 2), lambda y, x, height, width: (not (y and x),) * 4),
    ],
    ids=["landscape", "a last row", "a third tile", "a corner that a strip lacks"],
)
def test_a_halo_that_is_lost_only_at_other_sizes_is_found(shape, ends):
    geometry = geometry_of(held(blur, noise(3, *shape), tiler=with_halo(ends)))
    assert verdict(geometry) == ("fail", "lost_halo")


@pytest.mark.parametrize("decoder", [blur, lambda z: z - z.mean()], ids=["enough", "not local"])
def test_a_halo_that_varies_is_no_fault_unless_it_decides_the_picture(decoder):
    tiler = with_halo(lambda y, x, height, width: (1 + (height == 8), 1, 1, 1))
    assert verdict(geometry_of(held(decoder, noise(3, 8, 2), tiler=tiler))) == ("pass",)


def test_a_tiler_with_a_largest_size_fails_if_its_decoder_has_none():
    def tiler(decode, latent):
        assert latent.shape[-2] <= 13
        return squares(lambda *size: False)(decode, latent)

    assert verdict(geometry_of(held(enlarge, noise(3, 8, 8), tiler=tiler))) == (
        "fail",
        "tiler_raised",
    )


@pytest.mark.parametrize("axes", [(-2, -1), (-3, -1)])
@pytest.mark.parametrize(
    ("weigh", "expected"),
    [
        (np.multiply, ("pass",)),
        (np.minimum, ("pass",)),
        (lambda first, second: np.where(second < 1, second, first), ("fail", "wrong_corner")),
        (lambda first, second: np.where(first < 1, first, second), ("fail", "wrong_corner")),
    ],
)
def test_weights_must_not_jump_where_four_tiles_meet(axes, weigh, expected):
    def tiler(decode, latent):
        out = np.zeros_like(latent)
        for starts in itertools.product(*(range(0, max(latent.shape[a] - 6, 1), 6) for a in axes)):
            index, ramps = [slice(None)] * 4, []
            for axis, start in zip(axes, starts, strict=True):
                index[axis] = slice(start, start + 12)
                ramp = np.arange(min(12, latent.shape[axis] - start)) / 6 if start else np.ones(1)
                ramps.append(np.minimum(ramp, 1).reshape(-1, *[1] * (-axis - 1)))
            out[*index] += weigh(*ramps) * (decode(latent[*index]) - out[*index])
        return out

    assert verdict(geometry_of(held(np.copy, noise(3, 14, 14, 14), tiler=tiler))) == expected


@pytest.mark.parametrize("height", [14, 100])
@pytest.mark.parametrize(("shift", "expected"), [(0, ("pass",)), (4, ("fail", "wrong_pixels"))])
def test_pictures_may_be_bytes(height, shift, expected):
    def to_bytes(latent):
        return enlarge(127 * (np.tanh(latent) + 1)).astype(np.uint8)

    def on_a_byte_canvas(decode, latent):
        rows, columns = latent.shape[-2:]
        canvas = np.zeros((3, 4 * rows, 4 * columns), np.uint8)
        for top in range(0, rows, 4):
            canvas[:, 4 * top : 4 * top + 16] += np.roll(decode(latent[:, top : top + 4]), shift, 1)
        return canvas

    geometry = geometry_of(held(to_bytes, noise(3, height, 4), tiler=on_a_byte_canvas))
    assert verdict(geometry) == expected


@pytest.mark.parametrize("takes_tensors", [True, False])
def test_a_decoder_may_take_one_kind_of_array_and_give_the_other(takes_tensors):
    torch = pytest.importorskip("torch")
    given, made = np.asarray, torch.from_numpy
    if takes_tensors:
        given, made = made, given

    def tiler(decode, latent):
        parts = [decode(latent[:, top : top + 4]) for top in range(0, latent.shape[1], 4)]
        assert isinstance(parts[0], np.ndarray) == takes_tensors
        return np.concatenate(parts, 1)

    live = held(lambda z: made(enlarge(np.asarray(z))), given(noise(3, 8, 4)), tiler=tiler)
    assert verdict(geometry_of(live)) == ("pass",)


@pytest.mark.parametrize(("epsilon", "status"), [(4e-4, "pass"), (2e-3, "fail")])
def test_a_tiler_may_divide_by_its_weights_plus_an_epsilon(epsilon, status):
    def tiler(decode, latent):
        halves = np.array_split(latent, min(2, latent.shape[-2]), -2)
        return np.concatenate([decode(half) for half in halves], -2) / (1 + epsilon)

    assert geometry_of(held(enlarge, noise(3, 40, 2), tiler=tiler)).status == status

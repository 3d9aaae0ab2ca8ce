import numpy as np
import pytest

from pytest_labgates.tiling import measure_geometry
from pytest_labgates.tiling.gates.geometry import geometry_of
from pytest_labgates.tiling.runtime.axes import Scale, has_frames, scale_between
from tests.tiling.support import TORCH, held, refusal, verdict, warnings
from tests.tiling.tilers import enlarge, noise

SQUARE = [4, 2, 16, 12]


@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        ({"tiler": "bands"}, 21),
        ({"tiler": "columns"}, 20),
        ({"tiler": "averaged"}, 19),
        ({"tiler": "frames", "decoder": "in_time"}, 6),
        ({"tiler": "bands", "decoder": "centred"}, 21),
        ({"tiler": "half_canvas", "latent_shape": [4, 1, 120, 2]}, 124),
        ({"loop": "Bands"}, 21),
    ],
)
def test_a_right_tiler_passes_at_every_size_whatever_the_decoder(opened, keys, sizes):
    geometry = measure_geometry(opened(**keys))
    assert verdict(geometry) == ("pass",)
    assert geometry.evidence.sizes_tested == sizes


def test_a_torch_tiler_runs_in_float32_whatever_is_served(opened):
    pytest.importorskip("torch")
    keys = {"decoder": "with_global_modules", "tiler": "torch_bands", "dtype": "bfloat16"}
    assert verdict(measure_geometry(opened(**keys, **TORCH))) == ("pass",)


@pytest.mark.parametrize(
    ("tiler", "code"), [("drops_ragged", "wrong_shape"), ("trips_on_ragged", "tiler_raised")]
)
def test_the_smallest_ragged_size_that_fails_is_found_from_one_that_works(opened, tiler, code):
    geometry = measure_geometry(opened(tiler=tiler, latent_shape=SQUARE))
    (tiling,) = geometry.evidence.tilings
    assert verdict(geometry) == ("fail", code)
    assert tiling.configured.code is None
    assert tiling.smallest_failure.latent_shape == (4, 2, 5, 2)
    assert [shape[2] for shape in tiling.failing_shapes if shape[2] <= 28] == [
        n for n in range(5, 21) if n % 4
    ]
    assert geometry.findings[0].places[0].endswith(f"{tiler} at 4×2×5×2")
    assert geometry.findings[0].faults == tiling.sizes_failed


def test_the_subjects_own_size_has_a_finding_of_its_own(opened):
    findings = measure_geometry(opened(tiler="drops_ragged")).findings
    name = "tests.tiling.models:drops_ragged"
    assert [f.where for f in findings if f.status.red] == [f"{name} at 4×2×14×12", name]


@pytest.mark.parametrize("decoder", ["local", "grey"])
@pytest.mark.parametrize(("tiler", "offset"), [("mirrors_columns", 11), ("reverses_frames", 1)])
def test_misplaced_pixels_are_measured_in_latent_cells(opened, decoder, tiler, offset):
    geometry = measure_geometry(opened(decoder=decoder, tiler=tiler))
    assert verdict(geometry) == ("fail", "wrong_pixels")
    assert geometry.evidence.tilings[0].configured.offset == offset


@pytest.mark.parametrize("tiler", ["dim_blend", "leaves_nan"])
def test_bad_blend_weights_fail(opened, tiler):
    assert verdict(measure_geometry(opened(tiler=tiler))) == ("fail", "wrong_pixels")


def test_refusing_less_than_a_tile_only_warns(opened):
    geometry = measure_geometry(opened(tiler="needs_a_whole_tile"))
    assert verdict(geometry) == ("pass",)
    assert [finding.code for finding in warnings(geometry)] == ["size_refused"]
    assert (geometry.evidence.sizes_tested, geometry.evidence.tilings[0].sizes_refused) == (17, 3)


def test_raising_on_exactly_one_tile_fails(opened):
    assert verdict(measure_geometry(opened(tiler="trips_on_one_tile"))) == ("fail", "tiler_raised")


@pytest.mark.parametrize(
    ("tiler", "status"), [("fixed_width", "pass"), ("ragged_if_large", "fail")]
)
def test_the_sweep_keeps_the_full_width_where_a_slim_one_would_mislead(opened, tiler, status):
    assert measure_geometry(opened(tiler=tiler, latent_shape=SQUARE)).status == status


def test_half_precision_never_excuses_a_whole_cell(opened):
    decoder = opened(tiler="half_canvas_one_row_off", latent_shape=[4, 1, 5, 1024])
    assert measure_geometry(decoder).evidence.tilings[0].configured.code == "wrong_pixels"


def test_a_tiler_that_does_not_tile_proves_nothing(opened):
    assert verdict(measure_geometry(opened(tiler="whole"))) == ("inconclusive", "not_tiled")


def test_a_decoder_that_no_enlargement_imitates_is_an_error(opened):
    decoder = opened(decoder="channels_last", tiler="bands")
    assert refusal(lambda: measure_geometry(decoder)).code == "bad_setting"


@pytest.mark.parametrize(
    ("latent", "picture", "scale"),
    [
        ((4, 5, 6), (3, 40, 48), Scale(False, 3, 8, 8)),
        ((3, 4, 5, 6), (3, 3, 10, 24), Scale(False, 3, 2, 4)),
        ((2, 4, 5, 6), (2, 1, 10, 12), Scale(False, 1, 2, 2)),
        ((4, 3, 5, 6), (3, 3, 10, 12), Scale(True, 3, 2, 2)),
        ((1, 4, 3, 5, 6), (1, 3, 9, 40, 48), Scale(True, 3, 8, 8, 4, causal=True)),
        ((1, 4, 3, 5, 6), (1, 3, 12, 40, 48), Scale(True, 3, 8, 8, 4)),
        ((4, 5, 6), (3, 41, 48), None),
        ((4, 5, 6), (3, 4, 48), None),
        ((1, 4, 5, 6), (3, 40, 48), None),
        ((1, 4, 3, 5, 6), (1, 3, 10, 40, 48), None),
    ],
)
def test_the_scale_is_read_from_two_shapes(latent, picture, scale):
    assert scale_between(latent, picture, has_frames(picture, latent)) == scale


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
    assert geometry.evidence.tilings[0].configured.code is None


def test_failing_sizes_past_the_cap_are_all_kept():
    geometry = geometry_of(held(enlarge, noise(3, 120, 2), tiler=squares(lambda *size: True)))
    (tiling,) = geometry.evidence.tilings
    assert len(tiling.failing_shapes) == 100 < tiling.sizes_failed
    assert len(geometry.artifacts["failing_shapes_0"]) == tiling.sizes_failed
    assert sum(finding.faults for finding in geometry.findings) == tiling.sizes_failed


@pytest.mark.parametrize(
    ("raises_if", "expected"),
    [
        (lambda height, width: max(height, width) > 8, ("pass",)),
        (lambda height, width: height > 13, ("pass",)),
        (lambda height, width: height * width > 64, ("pass",)),
        (lambda height, width: height > 8 and height % 4, ("fail", "tiler_raised")),
        (lambda height, width: height == 5 or height > 8, ("fail", "tiler_raised")),
    ],
    ids=["own size", "height", "area", "larger and ragged", "ragged under the limit"],
)
def test_a_tiler_may_have_a_largest_size(raises_if, expected):
    def tiler(decode, latent):
        assert not raises_if(*latent.shape[-2:])
        return squares(lambda *size: False)(decode, latent)

    geometry = geometry_of(held(enlarge, noise(3, 8, 8), tiler=tiler))
    assert verdict(geometry) == expected
    assert [finding.code for finding in warnings(geometry)] == ["size_refused"]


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

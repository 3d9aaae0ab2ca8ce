import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pytest_labgates.tiling.compare.difference import MAP_CELLS, compare

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=50)


@st.composite
def pairs(draw):
    planes = draw(arrays.array_shapes(min_dims=0, max_dims=3, max_side=3))
    shape = (*planes, draw(st.integers(1, 70)), draw(st.integers(1, 70)))
    dtype = draw(st.sampled_from(["f2", "f4", ">f4", "f8", "u1", "i4"]))
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    oneshot, other = generator.uniform(0, 200, (2, *shape))
    tiled = np.where(generator.random(shape) < draw(st.sampled_from([0, 0.01, 1])), other, oneshot)
    order = draw(st.sampled_from("CF"))
    return tiled.astype(dtype, order), oneshot.astype(dtype)


@SEEDED
@given(pairs())
def test_every_statistic_is_what_numpy_gives(pair):
    tiled, oneshot = pair
    error = tiled.astype(float) - oneshot
    size, found = np.abs(error), compare(tiled, oneshot)
    rows = size.reshape(-1, *size.shape[-2:])
    assert found.differing == np.count_nonzero(error)
    assert found.max_abs_error == pytest.approx(size.max()) == size[found.worst]
    assert found.squares == pytest.approx((error**2).sum(), rel=1e-4)
    assert found.value_range == np.ptp(oneshot.astype(float))
    np.testing.assert_allclose(found.band_peaks.max(axis=0), rows.max(axis=(0, 1)), 1e-6)
    np.testing.assert_allclose(found.plane_biases, error.mean(axis=(-2, -1)), atol=1e-3)


@SEEDED
@given(pairs(), st.sampled_from([np.nan, -np.nan, np.inf, -np.inf]), st.integers(0, 2), st.data())
def test_no_non_finite_value_is_missed(pair, value, side, data):
    pictures = [picture.astype(np.float32) for picture in pair]
    place = data.draw(st.integers(0, pictures[0].size - 1))
    for picture in [pictures[:1], pictures[1:], pictures][side]:
        picture.flat[place] = value
    found = compare(*pictures)
    assert not found.finite
    assert any(None in row for row in found.error_map())


def test_the_error_map_keeps_a_single_bad_pixel_in_its_place():
    oneshot = np.zeros((2, 10 * MAP_CELLS, 20 * MAP_CELLS), np.float32)
    tiled = oneshot.copy()
    tiled[0, 35, 139] = -0.5
    cells = np.array(compare(tiled, oneshot).error_map())
    assert cells.shape == (MAP_CELLS, MAP_CELLS)
    assert cells[3, 6] == cells.sum() == 0.5


def test_unequal_shapes_never_reach_the_kernel():
    with pytest.raises(ValueError, match="cannot be compared"):
        compare(np.zeros((4, 4)), np.zeros((4, 3)))

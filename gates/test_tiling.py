"""A picture decoded in tiles is the picture decoded in one piece."""

from typing import Any

import pytest

from pytest_labgates import Measurement
from pytest_labgates.tiling import TiledDecoder, measure_geometry, measure_isolation, measure_parity


@pytest.mark.gate("tiling.parity", "tiling.parity_cuda")
def test_tiled_equals_oneshot(tiled_decoder: TiledDecoder) -> Measurement[Any]:
    """Every tiling gives the one-shot picture: bit for bit, within `atol`, or to the eye."""
    return measure_parity(tiled_decoder)


@pytest.mark.gate("tiling.geometry")
def test_tiles_land_in_place(tiled_decoder: TiledDecoder) -> Measurement[Any]:
    """With a decoder that only enlarges, the tiler puts every pixel in its place, at every size."""
    return measure_geometry(tiled_decoder)


@pytest.mark.gate("tiling.isolation", "tiling.isolation_cuda")
def test_requests_do_not_affect_each_other(tiled_decoder: TiledDecoder) -> Measurement[Any]:
    """A request served among others gives, bit for bit, what a new process gives alone."""
    return measure_isolation(tiled_decoder)

"""A picture decoded in tiles is the picture decoded in one piece."""

import pytest

from pytest_labgates.plugin.fixtures import Record
from pytest_labgates.tiling import TiledDecoder, measure_geometry, measure_isolation, measure_parity


@pytest.mark.gate("tiling.parity", "tiling.parity_cuda")
def test_tiled_equals_oneshot(tiled_decoder: TiledDecoder, record: Record) -> None:
    """Every tiling gives the one-shot picture: bit for bit, within `atol`, or with no seam."""
    parity = record(measure_parity(tiled_decoder))
    assert all((t.shape, t.dtype) == (parity.shape, parity.dtype) for t in parity.tilings)
    assert parity.max_abs_error is not None, "both pictures are finite"
    if parity.atol is not None:
        assert parity.max_abs_error <= parity.atol
    elif parity.min_psnr_db is not None:
        assert parity.max_abs_error == 0 or (parity.psnr_db or 0) >= parity.min_psnr_db
        assert parity.seam_pct <= (parity.max_seam_pct or 0)
    else:
        assert parity.bit_exact


@pytest.mark.gate("tiling.geometry")
def test_tiles_land_in_place(tiled_decoder: TiledDecoder, record: Record) -> None:
    """With a decoder that only enlarges, the tiler puts every pixel in its place, at every size."""
    geometry = record(measure_geometry(tiled_decoder))
    assert geometry.sizes_tested > 0
    assert geometry.sizes_failed == 0
    assert geometry.backward_ramps == 0


@pytest.mark.gate("tiling.isolation", "tiling.isolation_cuda")
def test_requests_do_not_affect_each_other(tiled_decoder: TiledDecoder, record: Record) -> None:
    """A request served among others gives, bit for bit, what a fresh decoder gives alone."""
    isolation = record(measure_isolation(tiled_decoder))
    assert isolation.deterministic
    assert isolation.results_compared > 0
    assert isolation.results_changed == 0

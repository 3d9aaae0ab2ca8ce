"""A waiver covers the faults that it names, and what it leaves must pass by itself."""

import random
from datetime import date

import pytest
from pytest_labgates.config.ruling import rule

from gates import test_tiling as invariants
from pytest_labgates.config import Waiver
from pytest_labgates.tiling import measure_isolation, measure_parity
from pytest_labgates.tiling.gates.geometry import geometry_of
from pytest_labgates.tiling.gates.parity import parity_of
from tests.tiling import models, tilers
from tests.tiling.support import held

PARITY = "test_tiled_equals_oneshot"
GEOMETRY = "test_tiles_land_in_place"
ISOLATION = "test_requests_do_not_affect_each_other"


def under(measurement, *places, holds=None, **keys):
    """The status under a waiver for each place. If waived, the gate must hold on what is left."""
    common = {"result": "*", "reason": "known", "expires": "2099-01-01", **keys}
    ruling = rule(measurement, [Waiver(where=place, **common) for place in places], date.today())
    if ruling.status == "waived":
        assert ruling.rest_must_hold
        holds(ruling.evidence)
    return ruling.status


@pytest.fixture
def gate(monkeypatch):
    """A gate's assertions, as a function of its evidence."""
    for name in ("measure_parity", "measure_geometry", "measure_isolation"):
        monkeypatch.setattr(invariants, name, lambda evidence: evidence)
    return lambda test: lambda evidence: getattr(invariants, test)(evidence, lambda same: same)


@pytest.mark.parametrize("seed", range(5))
def test_of_two_wrong_sizes_each_needs_its_waiver(gate, seed):
    heights = random.Random(seed).sample(range(5, 14), 2)

    def tiler(decode, latent):
        return models.bands(decode, latent) * (latent.shape[-2] not in heights)

    geometry = geometry_of(held(models.enlarge, tilers.noise(4, 2, 14, 12), tiler=tiler))
    places = [f"* at 4×2×{height}×2" for height in heights]
    assert [under(geometry, place) for place in places] == ["fail"] * 2
    assert under(geometry, *places, holds=gate(GEOMETRY)) == "waived"


@pytest.mark.parametrize("seed", range(5))
def test_of_two_wrong_tilings_each_needs_its_waiver(gate, seed):
    *wrong, sound = random.Random(seed).sample([3, 4, 6, 8, 12], 3)

    def decoder(latent):
        return tilers.enlarge(latent) + (latent.shape[-2] in wrong)

    parity = parity_of(held(decoder, tilers.noise(3, 24, 4), tile_rows=[*wrong, sound]))
    places = [f"tile_rows={rows}" for rows in wrong]
    assert [under(parity, place) for place in places] == ["fail"] * 2
    assert under(parity, *places, holds=gate(PARITY)) == "waived"


def test_each_schedule_needs_its_waiver(gate, opened):
    isolation = measure_isolation(opened(loop="KeepsThePlan"))
    (finding,) = isolation.findings
    assert under(isolation, *finding.places[1:]) == "fail"
    assert under(isolation, *finding.places, holds=gate(ISOLATION)) == "waived"
    assert under(isolation, finding.where, holds=gate(ISOLATION)) == "waived"


def test_a_waived_seam_or_ramp_leaves_the_psnr_and_the_sizes(gate):
    keys = {"tiler": tilers.blending(lambda t: 1 - t), "mode": "blended"}
    live = held(tilers.centring, tilers.gradient(-2), min_psnr_db=20, **keys)
    assert under(parity_of(live), "*", code="seam", holds=gate(PARITY)) == "waived"
    assert under(geometry_of(live), "* along rows", holds=gate(GEOMETRY)) == "waived"
    strict = held(tilers.centring, tilers.gradient(-2), min_psnr_db=60, **keys)
    assert under(parity_of(strict), "*", code="seam") == "fail"


def test_a_waiver_that_leaves_nothing_proves_nothing(opened):
    parity = measure_parity(opened(decoder="centred", tile_rows=[4]))
    assert under(parity, "tile_rows=4") == "inconclusive"
    isolation = measure_isolation(opened(tiler="caches_by_shape"))
    assert under(isolation, "*", code="stale_picture") == "inconclusive"
    geometry = geometry_of(opened(tiler="whole").source)
    assert under(geometry, "*", code="not_tiled") == "inconclusive"

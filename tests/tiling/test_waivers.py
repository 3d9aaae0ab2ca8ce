"""A waiver covers the faults that it names, and what it leaves must pass by itself."""

from pytest_labgates.core.verdict import decide
from pytest_labgates.core.waivers import Waiver
from pytest_labgates.tiling import measure_geometry, measure_isolation, measure_parity
from pytest_labgates.tiling.gates.geometry import geometry_of
from pytest_labgates.tiling.gates.parity import parity_of
from tests.tiling import models, tilers
from tests.tiling.support import held


def under(measurement, *places, **keys):
    waivers = [Waiver("*", "known", "2099-01-01", where=place, **keys) for place in places]
    return decide(measurement, waivers).status


def test_of_two_wrong_sizes_each_needs_its_waiver():
    def tiler(decode, latent):
        return models.bands(decode, latent) * (latent.shape[-2] not in (6, 11))

    geometry = geometry_of(held(models.enlarge, tilers.noise(4, 2, 14, 12), tiler=tiler))
    places = ["* at 4×2×6×2", "* at 4×2×11×2"]
    assert [under(geometry, place) for place in places] == ["fail"] * 2
    assert under(geometry, *places) == "waived"


def test_of_two_wrong_tilings_each_needs_its_waiver():
    def decoder(latent):
        return tilers.enlarge(latent) + (latent.shape[-2] in (3, 8))

    parity = parity_of(held(decoder, tilers.noise(3, 24, 4), tile_rows=[3, 8, 6]))
    places = ["tile_rows=3", "tile_rows=8"]
    assert [under(parity, place) for place in places] == ["fail"] * 2
    assert under(parity, *places) == "waived"


def test_each_schedule_needs_its_waiver(opened):
    isolation = measure_isolation(opened(loop="KeepsThePlan"))
    places = [finding.where for finding in isolation.findings]
    assert under(isolation, *places[1:]) == "fail"
    assert under(isolation, *places) == "waived"
    assert under(isolation, "tests.tiling.loops:KeepsThePlan") == "waived"


def test_a_waived_seam_or_ramp_leaves_the_psnr_and_the_sizes():
    keys = {"tiler": tilers.blending(lambda t: 1 - t), "mode": "blended"}
    live = held(tilers.centring, tilers.gradient(-2), min_psnr_db=20, **keys)
    assert under(parity_of(live), "*", code="seam") == "waived"
    assert under(geometry_of(live), "* along rows") == "waived"
    strict = held(tilers.centring, tilers.gradient(-2), min_psnr_db=60, **keys)
    assert under(parity_of(strict), "*", code="seam") == "fail"


def test_a_waiver_that_leaves_nothing_proves_nothing(opened):
    parity = measure_parity(opened(decoder="centred", tile_rows=[4]))
    assert under(parity, "tile_rows=4") == "inconclusive"
    isolation = measure_isolation(opened(decoder="unseedable", tiler="bands"))
    assert under(isolation, "*", code="nondeterministic") == "inconclusive"
    assert under(measure_geometry(opened(tiler="whole")), "*", code="not_tiled") == "inconclusive"

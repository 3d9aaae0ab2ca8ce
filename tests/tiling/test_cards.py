"""The `_cuda` gates, `max_memory_mb` and the tuner, on a card."""

import pytest

from pytest_labgates.tiling import measure_geometry, measure_isolation, measure_parity
from pytest_labgates.tiling.tuning import Search
from tests.tiling.support import TORCH, verdict

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]

CONVOLUTIONS = {"decoder": "convolutions", "device": "cuda", "mode": "close", **TORCH}


def test_parity_finds_the_halo_and_names_the_card(opened):
    parity = measure_parity(opened(tile_rows=[4], halo="auto", **CONVOLUTIONS))
    assert (verdict(parity), parity.evidence.min_halo) == (("pass",), 3)
    assert parity.evidence.platform.device == torch.cuda.get_device_name()
    assert verdict(measure_parity(opened(tiler="torch_bands", **CONVOLUTIONS))) == (
        "fail",
        "mismatch",
    )


def test_geometry_runs_there_if_the_decoder_must(opened):
    assert measure_geometry(opened(tiler="torch_bands", devices=["cuda"], **CONVOLUTIONS))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"tiler": "torch_bands", "threads": 2}, ("pass",)),
        ({"tiler": "reuses_its_tensor", "dtype": "bfloat16"}, ("fail", "overwritten")),
    ],
)
def test_isolation_has_its_references_from_new_processes(opened, keys, expected):
    assert verdict(measure_isolation(opened(**keys, **CONVOLUTIONS))) == expected


def test_memory_is_torchs_peak(opened):
    keys = CONVOLUTIONS | {"latent_shape": [1, 4, 512, 512], "halo": 3, "atol": 1e-4}
    small, large = measure_parity(opened(tile_rows=[16, 448], **keys)).evidence.tilings
    assert min(small.cost.peak_bytes, large.cost.peak_bytes) > 3 * 2048 * 2048 * 4
    for share, expected in ((1.5, ("pass",)), (0.5, ("fail", "over_memory"))):
        limit = share * large.cost.peak_bytes / 1e6
        assert (
            verdict(measure_parity(opened(tile_rows=[448], max_memory_mb=limit, **keys)))
            == expected
        )


@pytest.mark.parametrize(
    ("name", "latent", "served", "budget"),
    [("kl", [96, 16], [256, 256], 200e6), ("wan", [1, 64, 8], [3, 96, 96], 150e6)],
)
def test_the_tuners_choice_fits_and_was_forecast(opened, name, latent, served, budget):
    pytest.importorskip("diffusers")
    keys = {"mode": "blended", "min_psnr_db": 28, "max_seam_pct": 5, "tile_settings": [{}]}
    subject = opened(
        "cuda", decoder=f"tests.tiling.vaes:{name}", latent_shape=[1, 4, *latent], **keys
    )
    search = Search(subject.live, [1, 4, *served], budget)
    best = search.best()
    print(
        *(f"{c.tile}/{c.overlap}: {c.forecast} {c.measured} {c.fault}" for c in search.candidates),
        sep="\n",
    )
    assert best.measured.peak_bytes <= budget
    assert best.forecast.peak_bytes == pytest.approx(best.measured.peak_bytes, rel=0.15)

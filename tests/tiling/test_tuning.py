"""`labgates tune`. Nothing here depends on which of two settings is faster."""

import sys

import numpy as np
import pytest
import yaml

from pytest_labgates.cli import main
from pytest_labgates.tiling import measure_geometry, measure_parity
from pytest_labgates.tiling.runtime.backend import Backend
from pytest_labgates.tiling.runtime.cost import returning_memory, with_cost
from pytest_labgates.tiling.tuning import Search
from tests.tiling.support import held
from tests.tiling.tilers import enlarge, noise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

HUNGRY = {"decoder": "tests.tiling.models:hungry", "latent_shape": [1, 4, 48, 4], "tile_rows": [8]}


@pytest.fixture(autouse=True)
def _as_in_the_command():
    with returning_memory():
        yield


@pytest.fixture
def tune(lab, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)

    def run(subject, budget="20MB", shape="1,4,96,48", name="a"):
        (lab / "labgates.yaml").write_text(yaml.safe_dump({"version": 1, "tiling": {"a": subject}}))
        code = main(["tune", str(lab), name, f"--max-memory={budget}", f"--shape={shape}"])
        return code, "".join(capsys.readouterr())

    return run


def test_the_output_is_lines_to_paste_that_pass_at_the_served_size(tune, opened, tmp_path):
    code, output = tune(HUNGRY)
    pasted = yaml.safe_load(output)
    assert (code, pasted["max_memory_mb"]) == (0, 20)
    assert measure_parity(opened(**HUNGRY | pasted | {"latent_shape": [1, 4, 96, 48]}))
    page = (tmp_path / "labgates-tune.html").read_text()
    assert (page.count("<svg"), "Memory against error" in page) == (2, True)
    assert tune(HUNGRY)[0] == 0


def test_memory_is_forecast_for_settings_that_were_never_decoded(opened):
    search = Search(opened(**HUNGRY).live, [1, 4, 96, 48], 30e6)
    best = search.best()
    assert best.measured.peak_bytes <= 30e6
    peaks = {one.tile: one.forecast.peak_bytes for one in search.candidates}
    assert peaks == pytest.approx({rows: rows * 48 * 4 * 4096 for rows in peaks}, rel=0.15)
    assert not any(one.measured for one in search.candidates if one.tile > 44)


def test_one_setting_is_decoded_where_the_first_passes_and_fits(opened):
    search = Search(opened(**HUNGRY).live, [1, 4, 96, 48], 1e9)
    best = search.best()
    assert [one for one in search.candidates if one.share is not None] == [best]


def test_a_gap_in_the_heap_adds_nothing_to_a_peak():
    blocks = [bytearray(2**15) for _ in range(512)]
    del blocks[:-1]

    def decode():
        for size in (12e6, 24e6):
            np.ones(int(size), np.uint8)

    _, cost = with_cost(decode, Backend(False, "float32", "cpu"))
    assert cost.peak_bytes == pytest.approx(24e6, rel=0.1)


def test_a_setting_that_just_misses_the_budget_is_not_chosen(opened):
    search = Search(opened(**HUNGRY).live, [1, 4, 96, 48], 0.93 * 8 * 48 * 4 * 4096)
    assert search.best() is None
    assert search.candidates[0].measured


def test_a_setting_that_raises_at_the_served_size_is_at_fault():
    def decoder(latent):
        assert latent.shape[-2:] != (4, 48)
        return enlarge(latent)

    search = Search(held(decoder, noise(1, 3, 16, 4), tile_rows=[8]), [1, 3, 20, 48], 1e9)
    assert (search.best(), search.candidates[0].fault.code) == (None, "tiler_raised")


def test_a_still_latent_is_forecast_as_the_video_that_is_served():
    def decoder(latent):
        return latent.repeat(64, 2)[:, :, 63:]

    live = held(decoder, noise(1, 3, 1, 16, 4), tile_rows=[8], axes="BCTHW")
    best = Search(live, [1, 3, 3, 256, 64], 1e9).best()
    assert best.forecast.peak_bytes == pytest.approx(best.measured.peak_bytes, rel=0.15)


def test_no_setting_is_given_if_none_fits_or_none_passes(tune):
    code, output = tune(HUNGRY, budget="1MB")
    assert (code, yaml.safe_load(output), "it takes 6." in output) == (1, None, True)
    wrong = {"decoder": "tests.tiling.models:centred", "latent_shape": [4, 2, 24, 4]}
    code, output = tune(HUNGRY | wrong, shape="4,2,48,4")
    assert (code, yaml.safe_load(output), "values differ" in output) == (1, None, True)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"shape": "4,96,48"}, "as many axes"),
        ({"shape": "1,16,96,48"}, "as many axes and channels"),
        ({"shape": "1,4,4,48"}, "too small to cut"),
        ({"name": "b"}, "It has: a"),
    ],
)
def test_a_wrong_request_is_told_why(tune, keys, words):
    code, output = tune(HUNGRY, **keys)
    assert (code, words in output) == (4, True)


def test_a_file_of_the_users_is_not_replaced(tune, tmp_path):
    (tmp_path / "labgates-tune.html").write_text("mine")
    assert tune(HUNGRY)[0] == 4
    assert (tmp_path / "labgates-tune.html").read_text() == "mine"


@pytest.mark.slow
def test_a_vaes_setting_has_only_keys_with_an_effect_and_passes_the_gates(tune, opened):
    pytest.importorskip("diffusers")
    subject = {
        "decoder": "tests.tiling.vaes:tiny",
        "latent_shape": [1, 4, 28, 4],
        "devices": ["cpu"],
    }
    subject |= {"tile_settings": [{}], "mode": "blended", "min_psnr_db": 30, "max_seam_pct": 5}
    code, output = tune(subject, budget="30MB", shape="1,4,48,48")
    pasted = yaml.safe_load(output)
    assert (code, [*pasted["tile_settings"][0]]) == (
        0,
        ["tile_latent_min_size", "tile_overlap_factor"],
    )
    tuned = opened(**subject | pasted)
    assert measure_parity(tuned)
    assert measure_geometry(tuned)

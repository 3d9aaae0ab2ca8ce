import pytest

from pytest_labgates.tiling import measure_isolation, measure_parity
from pytest_labgates.tiling.gates.isolation import isolation_of
from tests.tiling import models
from tests.tiling.support import SHAPE, TORCH, held, refusal, verdict, warnings
from tests.tiling.tilers import noise


def changed(isolation):
    return [s.schedule for s in isolation.evidence.schedules if s.results_changed]


@pytest.mark.parametrize(
    ("keys", "results"),
    [
        ({"tiler": "bands"}, 6),
        ({"tiler": "spoils_its_latent"}, 6),
        ({"loop": "Bands"}, 8 * 3),
        ({"loop": "Bands", "alongside": ["Denoise"]}, 8 * 3 + 7 * 6),
    ],
)
def test_sound_subjects_pass(opened, keys, results):
    isolation = measure_isolation(opened(**keys))
    assert verdict(isolation) == ("pass",)
    assert isolation.evidence.results_compared == results


@pytest.mark.parametrize("loop", ["KeepsThePlan", "KeepsTheHeight", "OneAtATime"])
def test_a_loop_that_is_right_in_series_fails_when_interleaved(opened, loop):
    assert verdict(measure_parity(opened(loop=loop))) == ("pass",)
    isolation = measure_isolation(opened(loop=loop))
    assert verdict(isolation) == ("fail", "interference")
    assert changed(isolation)[0] == "round-robin"
    assert isolation.evidence == measure_isolation(opened(loop=loop)).evidence


@pytest.mark.parametrize(
    "loop", ["KeepsItsBands", "LaterOnesGainAKey", "LaterOnesChangeDtype", "SharesACanvas"]
)
def test_state_left_by_a_finished_request_fails_in_series(opened, loop):
    isolation = measure_isolation(opened(loop=loop))
    assert verdict(isolation) == ("fail", "interference")
    assert changed(isolation)[0] == "serial"


@pytest.mark.parametrize(
    ("other", "victim", "key"),
    [
        ("RetunesTheVae", "Bands", "video"),
        ("SharesItsNoise", "SharesItsNoise", "history.latents.1"),
    ],
)
def test_loops_of_other_kinds_are_mixed_in_and_compared_too(opened, other, victim, key):
    isolation = measure_isolation(opened(loop="Bands", alongside=[other]))
    (finding,) = isolation.findings
    assert (finding.code, finding.where) == ("interference", f"tests.tiling.loops:{victim}")
    assert f"{key} differs" in finding.message
    assert all(name.startswith("mixed") for name in changed(isolation))


def test_a_loop_with_no_array_to_compare_is_an_error(opened):
    decoder = opened(loop="Bands", alongside=["NoVideo"])
    assert refusal(lambda: measure_isolation(decoder)).code == "bad_code"


@pytest.mark.parametrize(
    ("tiler", "codes"),
    [
        ("bleeds_from_the_last_request", ["interference"]),
        ("flips_a_zero_for_the_next_request", ["interference"]),
        ("caches_by_shape", ["stale_picture"]),
        ("reuses_its_canvas", ["overwritten"]),
        ("counts_requests", ["not_repeatable"]),
        ("leaves_nan", ["non_finite"]),
    ],
)
def test_a_tiler_that_remembers_fails(opened, tiler, codes):
    assert verdict(measure_isolation(opened(tiler=tiler))) == ("fail", *codes)


@pytest.mark.parametrize("way", [{"tiler": "bands"}, {"loop": "Bands"}])
@pytest.mark.parametrize(
    ("decoder", "code"), [("noisy", "nondeterministic"), ("black", "flat_picture")]
)
def test_a_decoder_that_would_hide_a_leak_proves_nothing(opened, way, decoder, code):
    isolation = measure_isolation(opened(decoder=decoder, **way))
    assert verdict(isolation) == ("inconclusive", code)
    assert isolation.evidence.deterministic == (decoder != "noisy")


@pytest.mark.parametrize(
    "keys", [{"tiler": "whole"}, {"loop": "Bands", "latent_shape": [4, 2, 4, 4]}]
)
def test_a_subject_that_does_not_tile_proves_nothing(opened, keys):
    assert verdict(measure_isolation(opened(**keys))) == ("inconclusive", "not_tiled")


@pytest.mark.parametrize(
    "keys", [{"loop": "OneSize"}, {"tiler": "trips_on_ragged", "latent_shape": [4, 2, 16, 4]}]
)
def test_a_subject_may_serve_one_size_only(opened, keys):
    isolation = measure_isolation(opened(**keys))
    assert verdict(isolation) == ("pass",)
    assert [finding.code for finding in warnings(isolation)] == ["size_refused"]


@pytest.mark.parametrize("way", [{"tiler": "bands"}, {"loop": "Bands"}])
def test_every_request_is_held_to_a_fresh_decoder(opened, way):
    isolation = measure_isolation(opened(decoder="keeps_its_first_offset", **way))
    assert verdict(isolation) == ("fail", "interference")
    assert "request B's" in isolation.findings[0].message


@pytest.mark.parametrize("decoder", ["globally_random", "unseeded"])
def test_a_factory_with_random_weights_is_seeded(opened, decoder):
    assert not measure_isolation(opened(decoder=decoder, tiler="bands")).findings


@pytest.mark.parametrize(
    ("way", "expected"),
    [
        ({"tiler": "bands"}, ("pass",)),
        ({"loop": "Bands"}, ("pass",)),
        ({"tiler": "bleeds_from_the_last_request"}, ("fail", "interference")),
        ({"loop": "KeepsThePlan"}, ("fail", "interference")),
    ],
)
def test_a_factory_that_cannot_be_seeded_is_held_to_its_first_decoder(opened, way, expected):
    isolation = measure_isolation(opened(decoder="unseedable", **way))
    assert verdict(isolation) == expected
    assert [finding.code for finding in warnings(isolation)] == ["nondeterministic"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_reused_tensor_is_seen_whatever_its_dtype(opened, dtype):
    pytest.importorskip("torch")
    decoder = opened(decoder="weightless", tiler="reuses_its_tensor", dtype=dtype, **TORCH)
    assert verdict(measure_isolation(decoder)) == ("fail", "overwritten")


@pytest.mark.parametrize("way", [{"tiler": "one_scratch_list"}, {"loop": "KeepsTheHeight"}])
def test_threads_find_what_turns_do_not(opened, way):
    assert "3 threads" in changed(measure_isolation(opened(threads=3, **way)))


@pytest.mark.parametrize(
    "keys",
    [
        {"tiler": "one_scratch_list"},
        {"tiler": "one_scratch_list_under_a_lock", "threads": 3},
        {"loop": "Bands", "threads": 3},
        {"tile_rows": [4], "threads": 2},
    ],
)
def test_shared_state_is_sound_in_one_thread_or_under_a_lock(opened, keys):
    isolation = measure_isolation(opened(**keys))
    assert verdict(isolation) == ("pass",)
    assert isolation.evidence.schedules[-1].schedule.endswith("threads") == ("threads" in keys)


def test_two_canvases_that_take_turns_are_overwritten_too():
    canvases = {}

    def double_buffered(decode, latent):
        picture = models.bands(decode, latent)
        pair = canvases.setdefault(picture.shape, [picture.copy(), picture.copy()])
        pair.reverse()
        pair[0][...] = picture
        return pair[0]

    live = held(models.enlarge, noise(*SHAPE), tiler=double_buffered)
    assert verdict(isolation_of(live)) == ("fail", "overwritten")

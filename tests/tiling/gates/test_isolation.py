import pytest

from pytest_labgates.tiling import measure_isolation, measure_parity
from pytest_labgates.tiling.runtime.requests import at_random, in_threads, round_robin
from tests.tiling.support import TORCH, refusal, verdict


def changed(isolation):
    return [s.schedule for s in isolation.evidence.schedules if s.results_changed]


@pytest.mark.parametrize(
    ("keys", "results"),
    [
        ({"tiler": "spoils_its_latent"}, 4 * 3),
        ({"loop": "Bands", "alongside": ["Denoise"]}, 8 * 5 + 7 * 10),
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
    assert "serial" not in changed(isolation)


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
    finding = isolation.findings[0]
    assert (finding.code, finding.group) == ("interference", f"tests.tiling.loops:{victim}")
    assert f"another {key}" in finding.message
    assert all(name.startswith("mixed") for name in changed(isolation))


def test_a_loop_with_no_array_to_compare_is_an_error(opened):
    decoder = opened(loop="Bands", alongside=["NoVideo"])
    assert refusal(lambda: measure_isolation(decoder)).code == "bad_code"


@pytest.mark.parametrize(
    ("tiler", "codes"),
    [
        ("bleeds_from_the_last_request", ["interference"]),
        ("flips_a_zero_for_the_next_request", ["interference"]),
        ("caches_by_shape", ["interference"]),
        ("reuses_its_canvas", ["overwritten"]),
        ("counts_requests", ["interference"]),
        ("two_canvases", ["overwritten"]),
        ("leaves_nan", ["non_finite"]),
    ],
)
def test_a_tiler_that_remembers_fails(opened, tiler, codes):
    assert verdict(measure_isolation(opened(tiler=tiler))) == ("fail", *codes)


@pytest.mark.parametrize(
    ("way", "decoder", "code"),
    [
        ({"tiler": "bands"}, "unseedable", "nondeterministic"),
        ({"loop": "Bands"}, "black", "flat_picture"),
    ],
)
def test_a_decoder_that_would_hide_a_leak_proves_nothing(opened, way, decoder, code):
    isolation = measure_isolation(opened(decoder=decoder, **way))
    assert verdict(isolation) == ("inconclusive", code)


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
    assert [*isolation.evidence.request_shapes] == ["A", "B", "D", "E"]


@pytest.mark.parametrize("decoder", ["keeps_its_first_offset", "keeps_it_in_the_module", "noisy"])
def test_every_request_is_held_to_a_new_process(opened, decoder):
    isolation = measure_isolation(opened(decoder=decoder, tiler="bands"))
    assert verdict(isolation) == ("fail", "interference")
    assert changed(isolation)[0] == "A, B, A"


@pytest.mark.parametrize(("axis", "other"), [("width", "D"), ("frames", "E"), ("batch", "F")])
def test_requests_differ_along_each_axis_in_turn(opened, axis, other):
    keys = {"decoder": f"forgets_the_{axis}", "latent_shape": [1, 3, 4, 12, 6]}
    assert changed(measure_isolation(opened(tiler="bands", **keys))) == [f"A, {other}, A"]


@pytest.mark.parametrize("decoder", ["globally_random", "unseeded"])
def test_a_factory_with_random_weights_is_seeded(opened, decoder):
    assert not measure_isolation(opened(decoder=decoder, tiler="bands")).findings


def test_a_reused_tensor_is_seen_in_bfloat16(opened):
    pytest.importorskip("torch")
    decoder = opened(decoder="weightless", tiler="reuses_its_tensor", dtype="bfloat16", **TORCH)
    assert verdict(measure_isolation(decoder)) == ("fail", "overwritten")


@pytest.mark.parametrize(
    "way",
    [
        {"tiler": "one_scratch_list"},
        {"loop": "KeepsTheHeight"},
        {"decoder": "stages_its_tiles", "tile_rows": [4]},
    ],
)
def test_threads_find_what_turns_do_not(opened, way):
    assert "3 threads" in changed(measure_isolation(opened(threads=3, **way)))


@pytest.mark.parametrize(
    "keys",
    [
        {"tiler": "one_scratch_list"},
        {"tiler": "one_scratch_list_under_a_lock", "threads": 3},
        {"loop": "Bands", "threads": 3},
        {"decoder": "stages_its_tiles_under_a_lock", "tile_rows": [7], "threads": 2},
    ],
)
def test_shared_state_is_sound_in_one_thread_or_under_a_lock(opened, keys):
    isolation = measure_isolation(opened(**keys))
    assert verdict(isolation) == ("pass",)
    assert isolation.evidence.schedules[-1].schedule.endswith("threads") == ("threads" in keys)


def test_a_schedule_decides_which_thread_runs_each_line():
    def order(schedule):
        lines = []

        def request(name):
            while lines.count(name) < 20:
                lines.append(name)

        in_threads(schedule, request, "ab")
        return "".join(lines)

    assert sorted(order(at_random(3))) == ["a"] * 20 + ["b"] * 20
    assert order(round_robin).count("ab") > 15

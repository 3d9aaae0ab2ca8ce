"""Small runs of the simulations in benchmarks/repeats_accuracy.py."""

import pytest

from benchmarks import repeats_accuracy as simulated


def test_an_unchanged_suite_is_rarely_red_and_a_slow_cell_is_named():
    _, red, named = simulated.of_files(simulated.even, 60)
    assert (red <= 0.05, named >= 0.95) == (True, True)


@pytest.mark.parametrize("noise", [simulated.high, simulated.drifting])
def test_the_error_rates_hold_although_the_runner_stops_early(noise):
    unchanged, repeats = simulated.of_runs(noise, 1, 400)
    assert (unchanged.count("pass") >= 390, repeats <= 20) == (True, True)
    assert simulated.of_runs(noise, 1.15, 400)[0].count("fail") >= 390


@pytest.mark.parametrize(("cells", "drift", "power"), [(1, 0, 0.9), (20, 0.02, 0.75)])
def test_a_flat_history_rarely_has_a_step_and_a_true_one_is_placed(cells, drift, power):
    false, placed = simulated.of_trend(cells, 10, drift, 40)
    assert (false <= 0.1, placed >= power) == (True, True)

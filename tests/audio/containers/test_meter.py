import numpy as np
import pytest

from pytest_labgates.audio.containers.header import UNKNOWN
from pytest_labgates.audio.containers.meter import Meter

RATE = 22050


def loudness(samples, block):
    meter = Meter(UNKNOWN)
    for start in range(0, len(samples), block):
        meter.add(samples[start : start + block], RATE)
    return meter.completed(RATE, 1).loudness


@pytest.mark.parametrize("block", [100, 1152, 2**21])
def test_a_silent_stretch_is_placed_alike_however_the_decoder_cuts_its_blocks(block):
    samples = np.random.default_rng(0).integers(-32768, 32767, 5 * RATE, np.int16)
    samples[3 * RATE : 4 * RATE] = 7
    found = loudness(samples, block)
    assert found == loudness(samples, len(samples))
    assert [found.is_silent(start, 1) for start in range(5)] == [False, False, False, True, False]
    assert not found.is_silent(3.5, 1)

"""The gates of the training family."""

import pytest
from tiny_family import Evidence

from pytest_labgates import Finding, Measurement


@pytest.mark.gate("training.spikes")
def test_the_loss_has_no_spike(losses, subject):
    log, limit = subject.settings.log, subject.settings.max_loss
    spikes = [
        Finding("spike", f"{log}:{line}", f"The loss is {loss}. Lower the learning rate.")
        for line, loss in enumerate(losses, 1)
        if not loss <= limit
    ]
    summary = f"{len(spikes)} of {len(losses)} losses are over {limit}"
    return Measurement(summary, Evidence(len(losses), len(spikes)), spikes)

import json

import pytest

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling import (
    FAMILY,
    Settings,
    assertion,
    measure_geometry,
    measure_isolation,
    measure_parity,
    open_decoder,
)

SHAPE = [4, 2, 14, 12]
TORCH = {"framework": "torch", "latent_shape": [1, 4, 30, 12]}


def verdict(measurement):
    """The status and red codes. On the way, the evidence is held to its schema."""
    gate = type(measurement.evidence).__name__.removesuffix("Evidence").lower()
    evidence = json.loads(schemas.to_json(measurement.evidence))
    assert schemas.violation(f"evidence/tiling.{gate}", evidence) is None
    return measurement.status, *sorted({f.code for f in measurement.findings})


def measured(folder, keys):
    """What each gate that the subject has on a CPU finds, by the gate's short name."""
    subject = open_decoder(Lab(folder), Settings(**keys))
    gates = {"parity": measure_parity, "geometry": measure_geometry, "isolation": measure_isolation}
    return {
        name: measure(subject)
        for name, measure in gates.items()
        if FAMILY.gate(f"tiling.{name}").judges(subject.settings, "cpu")
    }


def held(live_model, latent, **keys):
    """A subject around live objects."""
    return assertion._subject(live_model, latent, keys)


def refusal(action):
    with pytest.raises(InputError) as raised:
        action()
    return raised.value.finding

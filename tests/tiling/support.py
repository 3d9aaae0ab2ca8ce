import json

import pytest

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling import assertion

SHAPE = [4, 2, 14, 12]
TORCH = {"framework": "torch", "latent_shape": [1, 4, 30, 12]}


def verdict(measurement):
    """The status and red codes. On the way, the evidence is held to its schema."""
    gate = type(measurement.evidence).__name__.removesuffix("Evidence").lower()
    evidence = json.loads(schemas.to_json(measurement.evidence))
    assert schemas.violation(f"evidence/tiling.{gate}", evidence) is None
    return measurement.status, *sorted({f.code for f in measurement.findings})


def held(live_model, latent, **keys):
    """A subject around live objects."""
    return assertion._subject(live_model, latent, keys)


def refusal(action):
    with pytest.raises(InputError) as raised:
        action()
    return raised.value.finding

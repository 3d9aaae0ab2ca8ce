"""Short ways to write an input and to read a measurement in a test."""

import contextlib
import json

import pytest

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.results import InputError
from pytest_labgates.core.waivers import Waiver


def table(spikes):
    """The text of a table of spikes, from pairs of a step and a neuron."""
    return "\n".join(["step,neuron", *(f"{step},{neuron}" for step, neuron in spikes), ""])


def codes(measurement):
    """Each code once, in the order of the findings."""
    return list(dict.fromkeys(finding.code for finding in measurement.findings))


def places(measurement):
    return [(finding.code, finding.where) for finding in measurement.findings]


def reported(measurement, gate):
    """The evidence as the report holds it, which must fit the gate's schema."""
    evidence = json.loads(schemas.to_json(measurement.evidence))
    assert schemas.violation(f"evidence/atomics.{gate}", evidence) is None
    return evidence


@contextlib.contextmanager
def refused(code, match=None):
    with pytest.raises(InputError, match=match) as refusal:
        yield
    assert refusal.value.finding.code == code


def waiver(**keys):
    return Waiver(result="r", reason="known", expires="2099-01-01", **keys)

"""A lab with no configuration holds nothing that was recognised and then passed over."""

from typing import Any

import pytest

from pytest_labgates import Measurement, families
from pytest_labgates.config import Subject
from pytest_labgates.discovery import unjudged


@pytest.mark.gate(*(f"{family}.discovered" for family in families.names()))
def test_all_that_is_recognised_is_judged(subject: Subject) -> Measurement[Any]:
    """Data that discovery recognises, and cannot make a subject of, is inconclusive."""
    return unjudged(subject)

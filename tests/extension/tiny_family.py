"""A family of another package: a training run's loss stays under a limit."""

from dataclasses import dataclass
from typing import Annotated

from pytest_labgates import Family, Gate, Rules, SubjectSettings


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    log: str
    """A text file with one loss on each line."""
    max_loss: Annotated[float, Rules(exclusiveMinimum=0)] = 10.0
    """The highest loss that is no spike."""


@dataclass(frozen=True)
class Evidence:
    steps: Annotated[int, Rules(minimum=1)]
    spikes: int


def open_losses(lab, settings):
    """The loss at each step."""
    with lab.file(settings.log).open() as lines:
        return [float(line) for line in lines]


FAMILY = Family(
    settings=Settings,
    fixture="losses",
    open=open_losses,
    gates=[Gate("training.spikes", Evidence)],
    gate_module="tiny_gates",
)

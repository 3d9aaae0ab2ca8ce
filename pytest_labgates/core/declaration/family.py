"""A family and its gates, each declared once. Everything else asks these declarations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pytest_labgates.core.charts import Chart
from pytest_labgates.core.declaration.settings import SubjectSettings
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab

Settings = TypeVar("Settings", bound=SubjectSettings)


def device_of(gate: str) -> str:
    """`cuda` for a gate whose name ends in `_cuda`, else `cpu`."""
    return "cuda" if gate.endswith("_cuda") else "cpu"


@dataclass(frozen=True)
class Gate(Generic[Settings]):
    """One invariant, named `family.gate`."""

    name: str
    evidence: type
    """The dataclass from which the schema of the gate's evidence is generated."""
    applies: Callable[[Settings], bool] = lambda settings: True
    """Whether a subject with these settings has the gate."""
    has_input: Callable[[Lab, Settings], bool] = lambda lab, settings: True
    """Whether the subject's files are of a kind that has the gate. Asked once, as a run starts."""
    devices: Sequence[str] = ("cpu",)
    """With `cuda` too, the gate has a twin `<name>_cuda`, and `Settings.runs_on` picks them."""
    needs_card: Callable[[Settings], bool] = lambda settings: False
    """For a gate with no twin: whether this subject's code can run only on a GPU."""
    alone: Callable[[Settings], bool] = lambda settings: False
    """Whether the gate times this subject's code, so that no other gate may run beside it."""

    @property
    def twins(self) -> list[str]:
        """The gate's name on each of its devices."""
        return [self.name if device == "cpu" else f"{self.name}_cuda" for device in self.devices]

    def judges(self, settings: Settings, device: str) -> bool:
        has_twin = len(self.devices) > 1
        if has_twin and not settings.runs_on(device):
            return False
        return self.applies(settings)


@dataclass(frozen=True, kw_only=True)
class Family(Generic[Settings]):
    """One section of the configuration. Its entry point in `labgates.families` names it."""

    settings: type[Settings]
    fixture: str
    """The name of the fixture through which a gate gets what `open` returns."""
    open: Callable[[Lab, Settings], object]
    gates: Sequence[Gate[Settings]]
    gate_module: str | None = None
    """The module with the gates' test functions, which every run collects. The built-in
    families have none: their files are in `gates/`, which the command line names."""
    charts: Callable[[str, Mapping[str, Any]], Iterable[Chart]] = lambda gate, evidence: ()
    """Pictures of a gate's evidence, as it stands in a report of this or an earlier release."""
    discover: Callable[[Lab, Listing], Iterable[Found | Remark]] = lambda lab, listing: ()
    """The subjects in a lab that has no configuration. Imports no code from the lab."""
    looks_for: str = ""
    """What `discover` recognises, for the message when nothing is found."""
    hidden_folders: Sequence[str] = ()
    """The folders with a leading dot that discovery enters for this family."""

    @property
    def gate_names(self) -> list[str]:
        """Every gate's name, twins included, in the order of the report."""
        return [name for gate in self.gates for name in gate.twins]

    def gate(self, name: str) -> Gate[Settings] | None:
        """The declaration of a gate or of its twin. A lab's own gate has none."""
        return next((gate for gate in self.gates if name in gate.twins), None)

"""Tell rounding from a race: in a model's step, in a scatter, and between two spiking runs."""

from pytest_labgates.atomics.charts import charts
from pytest_labgates.atomics.discover import discover
from pytest_labgates.atomics.gates.bound import BoundEvidence, check_bound
from pytest_labgates.atomics.gates.budget import BudgetEvidence, check_budget
from pytest_labgates.atomics.gates.divergence import DivergenceEvidence, check_divergence
from pytest_labgates.atomics.gates.graph import GraphEvidence, check_graph
from pytest_labgates.atomics.gates.repeatable import (
    Function,
    RepeatableEvidence,
    check_function,
    check_repeatable,
)
from pytest_labgates.atomics.gates.scatter import check_matmul, check_scatter
from pytest_labgates.atomics.inputs.csr_graph import CsrGraph, open_graph
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.declaration.family import Family, Gate
from pytest_labgates.core.lab import Lab

__all__ = [
    "CsrGraph",
    "Function",
    "Settings",
    "check_bound",
    "check_budget",
    "check_divergence",
    "check_function",
    "check_graph",
    "check_matmul",
    "check_repeatable",
    "check_scatter",
    "open_graph",
]


def _open(lab: Lab, settings: Settings) -> CsrGraph | Function:
    """An `atomics` subject: its graph, or if it names a function, only its `settings`."""
    return Function(lab, settings) if settings.function else open_graph(lab, settings)


FAMILY = Family(
    settings=Settings,
    fixture="csr_graph",
    open=_open,
    gates=[
        Gate("atomics.graph", GraphEvidence, applies=lambda settings: not settings.function),
        Gate(
            "atomics.bound",
            BoundEvidence,
            applies=lambda settings: not settings.function,
            devices=("cpu", "cuda"),
        ),
        Gate(
            "atomics.budget",
            BudgetEvidence,
            applies=lambda settings: settings.max_error is not None,
        ),
        Gate(
            "atomics.divergence",
            DivergenceEvidence,
            applies=lambda settings: settings.other_events is not None,
        ),
        Gate(
            "atomics.repeatable",
            RepeatableEvidence,
            applies=lambda settings: bool(settings.function),
            devices=("cpu", "cuda"),
        ),
    ],
    charts=charts,
    discover=discover,
    looks_for="folders of CSR arrays (*indptr*.npy)",
)

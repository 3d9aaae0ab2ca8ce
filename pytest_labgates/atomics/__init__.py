"""Tell rounding from a race: a scatter's outputs lie within a proven bound of their exact sums."""

from pytest_labgates.atomics.charts import charts
from pytest_labgates.atomics.discover import discover
from pytest_labgates.atomics.gates.bound import BoundEvidence, check_bound
from pytest_labgates.atomics.gates.budget import BudgetEvidence, check_budget
from pytest_labgates.atomics.gates.divergence import DivergenceEvidence, check_divergence
from pytest_labgates.atomics.gates.graph import GraphEvidence, check_graph
from pytest_labgates.atomics.gates.scatter import check_scatter
from pytest_labgates.atomics.inputs.csr_graph import CsrGraph, open_graph
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.declaration.family import Family, Gate

__all__ = [
    "CsrGraph",
    "Settings",
    "check_bound",
    "check_budget",
    "check_divergence",
    "check_graph",
    "check_scatter",
    "open_graph",
]

FAMILY = Family(
    settings=Settings,
    fixture="csr_graph",
    open=open_graph,
    gates=[
        Gate("atomics.graph", GraphEvidence),
        Gate("atomics.bound", BoundEvidence, devices=("cpu", "cuda")),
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
    ],
    charts=charts,
    discover=discover,
    looks_for="folders of CSR arrays (*indptr*.npy)",
)

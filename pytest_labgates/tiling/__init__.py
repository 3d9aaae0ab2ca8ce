"""A picture decoded in tiles is the picture decoded in one piece."""

from pytest_labgates.core.declaration.family import Family, Gate
from pytest_labgates.tiling.charts import charts
from pytest_labgates.tiling.gates.geometry import GeometryEvidence, measure_geometry
from pytest_labgates.tiling.gates.isolation import IsolationEvidence, measure_isolation
from pytest_labgates.tiling.gates.parity import ParityEvidence, measure_parity
from pytest_labgates.tiling.settings import Settings
from pytest_labgates.tiling.subject import TiledDecoder, open_decoder

__all__ = [
    "Settings",
    "TiledDecoder",
    "measure_geometry",
    "measure_isolation",
    "measure_parity",
    "open_decoder",
]

FAMILY = Family(
    settings=Settings,
    fixture="tiled_decoder",
    open=open_decoder,
    gates=[
        Gate("tiling.parity", ParityEvidence, devices=("cpu", "cuda")),
        Gate(
            "tiling.geometry",
            GeometryEvidence,
            applies=lambda settings: settings.own_tiling,
            needs_card=lambda settings: not settings.runs_on("cpu"),
        ),
        Gate(
            "tiling.isolation",
            IsolationEvidence,
            applies=lambda settings: settings.serves_requests,
            devices=("cpu", "cuda"),
        ),
    ],
    charts=charts,
)

"""Demo: simulated ranks in lock step, serving with idle ranks and drops, and a training job."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.demo.alignment_simulator import Scenario, simulate, write_recorder
from pytest_labgates.demo.alignment_training import simulate_job, write_dumps, write_traces
from pytest_labgates.demo.section import Section

PLANTED = {
    "alignment.capture[serving]": "bad_duration",
    "alignment.correlation[lockstep]": "slip",
    "alignment.groups[lockstep]": "slip",
    "alignment.collectives[dumps]": "never_came",
    "alignment.straggler[training]": "straggler",
}


def build(folder: Path, broken: bool) -> Section:
    lockstep = simulate(Scenario(iterations=3000), seed=1)
    serving = simulate(
        Scenario(iterations=3000, idle=0.2, transport_drops=0.02, stalls=0.002), seed=2
    )
    if broken:
        lockstep, serving = _slipped(lockstep), _with_negative_duration(serving)
    (folder / "captures").mkdir()
    write_recorder(lockstep, folder / "captures" / "lockstep.jsonl")
    write_recorder(serving, folder / "captures" / "serving.jsonl")
    (folder / "traces").mkdir()
    write_traces(simulate_job(late={1: 0.008} if broken else {}), folder / "traces")
    (folder / "dumps").mkdir()
    write_dumps([21, 20, 21, 21] if broken else [20] * 4, folder / "dumps")
    return Section(
        {
            "lockstep": {"capture": "captures/lockstep.jsonl", "backend": "sglang", "ranks": 4},
            "serving": {"capture": "captures/serving.jsonl", "ranks": 4},
            "training": {"capture": "traces/*.pt.trace.json", "ranks": 4},
            "dumps": {"capture": "dumps/nccl_trace_rank_*", "ranks": 4},
        },
        planted=PLANTED if broken else {},
    )


def _slipped(capture: pa.Table) -> pa.Table:
    """Rank 2 loses iteration 1,200 and the others lose 1,700, so that the counts stay equal."""
    lost = np.where(capture["dp_rank"].to_numpy() == 2, 1200, 1700)
    iteration = capture["true_iteration"].to_numpy()
    renumbered = pa.array(iteration - (iteration > lost))
    capture = capture.drop_columns("counter_id").append_column("counter_id", renumbered)
    return capture.filter(iteration != lost)


def _with_negative_duration(capture: pa.Table) -> pa.Table:
    durations = pc.if_else(np.arange(len(capture)) == 500, -0.02, capture["wall_time"])
    return capture.drop_columns("wall_time").append_column("wall_time", durations)

"""A simulated data-parallel training job, saved as logs, traces or flight recorder dumps."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

START_S = 1_780_000_000


@dataclass(frozen=True)
class Job:
    """Seconds, by step and rank. Each rank works, and then waits in an all-reduce."""

    end: NDArray[np.float64]
    duration: NDArray[np.float64]
    work: NDArray[np.float64]


def simulate_job(
    ranks: int = 4,
    steps: int = 40,
    late: Mapping[int, float] | None = None,
    variation: float = 0.006,
    seed: int = 0,
) -> Job:
    """`late` adds seconds to a rank's work. `variation` is how much the steps differ."""
    random = np.random.default_rng(seed)
    work = 0.024 + random.uniform(-variation, variation, (steps, 1))
    work = work + random.normal(0, variation / 20, (steps, ranks))
    for rank, seconds in (late or {}).items():
        work[:, rank] += seconds
    reduced = np.cumsum(work.max(axis=1) + 0.002)
    end = reduced[:, None] + random.exponential(1e-4, (steps, ranks))
    return Job(end, np.diff(end, axis=0, prepend=0), work)


def write_logs(job: Job, folder: Path) -> None:
    """`rank0.csv` and so on."""
    for rank in range(job.end.shape[1]):
        lines = ["timestamp,step,step_time_ms,compute_ms\n"]
        for step, end in enumerate(job.end[:, rank]):
            stamp = datetime.fromtimestamp(START_S + end, UTC).isoformat()
            duration, work = 1000 * job.duration[step, rank], 1000 * job.work[step, rank]
            lines.append(f"{stamp},{step},{duration:.3f},{work:.3f}\n")
        (folder / f"rank{rank}.csv").write_text("".join(lines), encoding="utf-8")


def write_traces(job: Job, folder: Path) -> None:
    """`rank0.pt.trace.json` and so on, with only the steps, their work and their all-reduces."""
    ranks = job.end.shape[1]
    for rank in range(ranks):
        trace = {
            "schemaVersion": 1,
            "distributedInfo": {"backend": "gloo", "rank": rank, "world_size": ranks},
            "host_name": "node",
            "baseTimeNanoseconds": START_S * 10**9,
            "traceEvents": list(_events(job, rank)),
        }
        (folder / f"rank{rank}.pt.trace.json").write_text(json.dumps(trace), encoding="utf-8")


def write_dumps(issued: Sequence[int], folder: Path) -> None:
    """`nccl_trace_rank_0.json` and so on, of ranks that issued so many all-reduces each."""
    config = {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(len(issued))))}}
    for rank, count in enumerate(issued):
        entries = [
            {
                "process_group": ["0", "default_pg"],
                "collective_seq_id": number,
                "p2p_seq_id": 0,
                "is_p2p": False,
                "profiling_name": "nccl:all_reduce",
                "input_sizes": [[4096]],
                "input_dtypes": ["Float"],
                "state": "completed" if number <= min(issued) else "scheduled",
                "retired": number <= min(issued),
                "time_created_ns": START_S * 10**9 + number * 10**7 + rank,
            }
            for number in range(1, count + 1)
        ]
        dump = json.dumps({"version": "2.10", "pg_config": config, "entries": entries})
        (folder / f"nccl_trace_rank_{rank}.json").write_text(dump, encoding="utf-8")


def _events(job: Job, rank: int) -> Iterator[dict[str, Any]]:
    for step, end in enumerate(job.end[:, rank]):
        start = end - job.duration[step, rank]
        yield _event(f"ProfilerStep#{step}", start, end)
        yield _event("aten::linear", start, start + job.work[step, rank]) | {"cat": "cpu_op"}
        yield _event("gloo:all_reduce", start + job.work[step, rank], end)


def _event(name: str, start: float, end: float) -> dict[str, Any]:
    times = {"ts": round(1e6 * start, 3), "dur": round(1e6 * (end - start), 3)}
    return {"ph": "X", "cat": "user_annotation", "name": name, "pid": 1, "tid": 1, **times}

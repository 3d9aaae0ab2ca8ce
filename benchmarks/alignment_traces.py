"""Large profiler traces, and their reading by HolisticTraceAnalysis, to compare with.

`python -m benchmarks.alignment_traces FOLDER` compares the two readings of a folder's traces.
"""

from __future__ import annotations

import json
import logging
import sys
from pathlib import Path

PEERS = Path(sys.prefix, "peers")
"""Where `make bench` installs HolisticTraceAnalysis."""
STEP_US = 20_000
KERNELS_PER_STEP = 1000

Steps = dict[tuple[int, int], tuple[float, float]]
"""By rank and step: the step's duration, and its time in collectives, in microseconds."""

_OPERATION = """\
  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::addmm", "pid": 4037, "tid": 4037,
    "ts": {ts}.125, "dur": 9.5,
    "args": {{
      "External id": {id}, "Record function id": 0, "Sequence number": {id}, "Ev Idx": {id},
      "Input type": ["float", "float"], "Input Dims": [[2048, 1024], [1024, 4096]]
    }}
  }},
  {{
    "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 4037, "tid": 4037,
    "ts": {ts}.5, "dur": 4.25,
    "args": {{"External id": {id}, "cbid": 211, "correlation": {id}}}
  }},
  {{"ph": "s", "id": {id}, "pid": 4037, "tid": 4037, "ts": {ts}.5, "cat": "ac2g", "name": "ac2g"}},
  {{
    "ph": "X", "cat": "kernel", "name": "{kernel}", "pid": 0, "tid": 7,
    "ts": {ts}.75, "dur": 12.0,
    "args": {{
      "External id": {id}, "queued": 0, "device": 0, "context": 1, "stream": 7,
      "correlation": {id}, "registers per thread": 96, "shared memory": 41744,
      "blocks per SM": 0.148148, "grid": [16, 1, 1], "block": [640, 1, 1]
    }}
  }},
"""


def write_trace(path: Path, megabytes: int) -> None:
    """One rank of a GPU job, laid out as Kineto does. Every hundredth kernel is NCCL's."""
    info = json.dumps({"backend": "nccl", "rank": 0, "world_size": 1})
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"schemaVersion": 1, "distributedInfo": {info}, "traceEvents": [\n')
        steps = []
        while file.tell() < megabytes * 10**6:
            number = len(steps)
            start = 10**12 + number * STEP_US
            file.writelines(
                _OPERATION.format(
                    ts=start + 15 * at,
                    id=10**6 + number * KERNELS_PER_STEP + at,
                    kernel="ampere_sgemm_128x64_nn" if at % 100 else "ncclDevKernel_AllReduce",
                )
                for at in range(KERNELS_PER_STEP)
            )
            step = {"ph": "X", "cat": "user_annotation", "name": f"ProfilerStep#{number}"}
            steps.append(step | {"pid": 4037, "tid": 4037, "ts": start, "dur": STEP_US, "args": {}})
        file.write(",\n".join(map(json.dumps, steps)) + "\n]}")


def our_steps(path: Path) -> Steps:
    from pytest_labgates.alignment import Settings, open_capture
    from pytest_labgates.core.lab import Lab

    settings = Settings(capture=path.name, backend="steps", ranks=1024)
    records = open_capture(Lab(path.parent), settings).read().records
    keys = zip(records.rank.tolist(), records.counter.tolist(), strict=True)
    times = zip(1e6 * records.wall_time, 1e6 * records.waited, strict=True)
    return dict(zip(keys, times, strict=True))


def hta_steps(path: Path) -> Steps:
    """HTA assigns each event to its step, and merges the collectives that overlap."""
    sys.path.append(str(PEERS))
    from hta.common.trace import parse_trace_file
    from hta.utils.utils import is_comm_kernel, merge_kernel_intervals

    logging.disable(logging.WARNING)
    fields, events, symbols = parse_trace_file(str(path))
    names = events["name"].map(dict(enumerate(symbols.get_sym_table())))
    is_collective = names.map(is_comm_kernel) | names.str.startswith("gloo:")
    steps = {}
    for step in events[names.str.startswith("ProfilerStep")].itertuples():
        own = events[is_collective & (events["iteration"] == step.iteration)]
        merged = merge_kernel_intervals(own[["ts", "dur"]].copy())
        waited = (merged["end"] - merged["ts"]).sum()
        steps[fields["distributedInfo"]["rank"], int(step.iteration)] = step.dur, waited
    return steps


def largest_difference(path: Path) -> tuple[int, float]:
    """The steps in a trace, and the most microseconds by which the two readings differ."""
    ours, theirs = our_steps(path), hta_steps(path)
    assert ours.keys() == theirs.keys(), f"{path}: the ranks or steps differ"
    pairs = (pair for key in ours for pair in zip(ours[key], theirs[key], strict=True))
    return len(ours), max(abs(own - other) for own, other in pairs)


if __name__ == "__main__":
    for trace in sorted(Path(sys.argv[1]).glob("*.json*")):
        count, difference = largest_difference(trace)
        print(f"{trace.name}: the same rank and {count} steps, times within {difference:.1f} µs")

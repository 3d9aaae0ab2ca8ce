"""`python gloo_ranks.py FOLDER RANK RANKS STEPS`: one lock-step process that records its steps."""

import datetime
import json
import random
import sys
import time
from pathlib import Path

import torch
import torch.distributed as distributed


def join_group(folder, rank, ranks):
    distributed.init_process_group(
        "gloo",
        init_method=f"file://{folder}/rendezvous",
        rank=rank,
        world_size=ranks,
        timeout=datetime.timedelta(seconds=120),
    )


def main(folder, rank, ranks, steps):
    join_group(folder, rank, ranks)
    load, token = random.Random(0), torch.ones(1)
    with Path(folder, f"rank{rank}.jsonl").open("w") as file:
        distributed.barrier()
        for step in range(steps):
            started = time.perf_counter()
            time.sleep(load.uniform(0.01, 0.03))
            distributed.all_reduce(token.clone())
            metrics = {"version": 1, "worker_id": "gloo", "dp_rank": rank, "counter_id": step}
            metrics["wall_time"] = time.perf_counter() - started
            print(json.dumps({"received_at_ns": time.time_ns(), "metrics": metrics}), file=file)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

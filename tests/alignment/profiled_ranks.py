"""`python profiled_ranks.py FOLDER RANK RANKS STEPS`: one profiled DDP process. Rank 1 is slow."""

import datetime
import sys
import time

import torch
import torch.distributed as distributed
from torch import profiler


def main(folder, rank, ranks, steps):
    distributed.init_process_group(
        "gloo",
        init_method=f"file://{folder}/rendezvous",
        rank=rank,
        world_size=ranks,
        timeout=datetime.timedelta(seconds=120),
    )
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    with profiler.profile(
        schedule=profiler.schedule(wait=1, warmup=2, active=steps, repeat=1),
        on_trace_ready=profiler.tensorboard_trace_handler(folder, use_gzip=True),
    ) as profile:
        for step in range(3 + steps):
            time.sleep(0.1 * rank + 0.01 * (step * step % 11))
            model(torch.ones(4)).sum().backward()
            profile.step()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

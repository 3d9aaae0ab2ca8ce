"""`python profiled_ranks.py FOLDER RANK RANKS STEPS`: one profiled DDP process. Rank 1 is slow."""

import sys
import time

import torch
import torch.distributed as distributed
from gloo_ranks import join_group
from torch import profiler


def main(folder, rank, ranks, steps):
    join_group(folder, rank, ranks)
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

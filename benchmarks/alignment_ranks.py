"""`python -m benchmarks.alignment_ranks FOLDER ROUNDS SCENARIO...`: four real gloo processes.

They train a small model under DistributedDataParallel, with sleeps as its work. Each round records
a short run of every scenario, as traces and as logs. At the end they hang, and dump their flight
recorders.
"""

from __future__ import annotations

import contextlib
import datetime
import multiprocessing
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

RANKS = 4
STEPS = 40
PHASE_S = 0.015
"""The time of the loader, of the forward pass, and of each of two layers' backward passes."""

Delay = Callable[[int, int, int], float]
"""The seconds to add, given the round, the step and the rank."""


def slow_rank(turn: int) -> int:
    return turn % RANKS


def _steady(turn: int, step: int, rank: int) -> float:
    return 0.03 * (rank == slow_rank(turn))


def _periodic(turn: int, step: int, rank: int) -> float:
    return 0.24 * (rank == slow_rank(turn) and step % 8 == 4)


def _rotating(turn: int, step: int, rank: int) -> float:
    return 0.03 * (rank == random.Random(turn * STEPS + step).randrange(RANKS))


SCENARIOS: dict[str, tuple[str, Delay | None, int]] = {
    "even": ("", None, 1),
    "steady": ("forward", _steady, 1),
    "periodic": ("forward", _periodic, 1),
    "rotating": ("forward", _rotating, 1),
    "loader": ("loader", _steady, 1),
    "backward": ("backward", _steady, 1),
    "even-accumulation": ("", None, 4),
    "accumulation": ("forward", _steady, 4),
}
"""Where the delay is planted, what it is, and the steps to one all-reduce."""


def record(folder: Path, rounds: int, scenarios: tuple[str, ...] = tuple(SCENARIOS)) -> None:
    """Start the four processes, on the loopback interface, and wait for them."""
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "TORCH_FR_BUFFER_SIZE": "50",
    }
    command = [sys.executable, __file__, str(folder), str(rounds), *scenarios]
    subprocess.run(command, env=environment, check=True)


def _run(folder: Path, rank: int, turn: int, scenario: str) -> None:
    import torch
    from torch import profiler

    where, delay, every = SCENARIOS[scenario]
    step, worked_until = 0, 0.0

    def work(phase: str) -> None:
        extra = delay(turn, step, rank) if delay and phase == where else 0
        time.sleep(extra + PHASE_S if phase else 0)

    class Rows(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return 10**6

        def __getitem__(self, index: int) -> torch.Tensor:
            work("loader")
            return torch.ones(4)

    class Work(torch.autograd.Function):
        @staticmethod
        def forward(context, values, phases):
            context.phase = phases[1]
            work(phases[0])
            return values.clone()

        @staticmethod
        def backward(context, gradient):
            nonlocal worked_until
            work(context.phase)
            worked_until = time.time()
            return gradient, None

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first, self.second = (torch.nn.Linear(4, 4, bias=False) for _ in range(2))

        def forward(self, values: torch.Tensor) -> torch.Tensor:
            values = Work.apply(self.first(values), ("forward", "other"))
            return Work.apply(self.second(values), ("", "backward"))

    # A bucket for each layer, so that the first all-reduce overlaps the backward pass.
    model = torch.nn.parallel.DistributedDataParallel(Model(), bucket_cap_mb=1e-5)
    batches = iter(torch.utils.data.DataLoader(Rows()))
    lines = ["timestamp,step,step_time_ms,compute_ms\n"]
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=4, active=STEPS, repeat=1),
        on_trace_ready=lambda run: run.export_chrome_trace(f"{folder}/rank{rank}.pt.trace.json"),
    ) as profile:
        for step in range(4 + STEPS):
            batch = next(batches)
            began = time.time()
            with contextlib.nullcontext() if (step + 1) % every == 0 else model.no_sync():
                model(batch).sum().backward()
            now = time.time()
            if step >= 4:
                lengths = f"{1e3 * (now - began):.3f},{1e3 * (worked_until - began):.3f}"
                lines.append(f"{now:.6f},{step},{lengths}\n")
            profile.step()
    (folder / f"rank{rank}.csv").write_text("".join(lines), encoding="utf-8")


def _hang(folder: Path, rank: int) -> None:
    """Rank 1 leaves out the last all-reduce. The recorder is dumped before, during and after."""
    import torch
    import torch.distributed as distributed
    from torch._C._distributed_c10d import _dump_fr_trace, _dump_fr_trace_json

    def dump(name: str) -> None:
        for form, suffix, content in [
            ("pickle", "", _dump_fr_trace()),
            ("json", ".json", _dump_fr_trace_json()),
        ]:
            (folder / f"{name}-{form}").mkdir(exist_ok=True)
            (folder / f"{name}-{form}" / f"rank_{rank}{suffix}").write_bytes(content)

    group = distributed.new_group(timeout=datetime.timedelta(seconds=4))
    for _ in range(5):
        distributed.all_reduce(torch.ones(8), group=group)
    distributed.barrier()
    time.sleep(0.2)
    dump("sound")
    pending = (
        distributed.all_reduce(torch.ones(8), group=group, async_op=True) if rank != 1 else None
    )
    time.sleep(0.5)
    dump("hanging")
    if pending:
        with contextlib.suppress(RuntimeError):
            pending.wait()
    time.sleep(0.2)
    dump("timed-out")
    distributed.barrier()


def _as_rank(folder: Path, rank: int, rounds: int, scenarios: list[str]) -> None:
    import torch.distributed as distributed

    store = f"file://{folder}/store"
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=RANKS)
    for turn in range(rounds):
        for scenario in scenarios:
            (folder / f"{scenario}-{turn}").mkdir(exist_ok=True)
            _run(folder / f"{scenario}-{turn}", rank, turn, scenario)
    _hang(folder, rank)
    distributed.destroy_process_group()


def main(folder: Path, rounds: int, scenarios: list[str]) -> None:
    """The ranks are forked, so that torch is imported once. They end with this process."""
    import torch._dynamo  # noqa: F401  DistributedDataParallel would import it in each rank.

    fork = multiprocessing.get_context("fork")
    processes = [
        fork.Process(target=_as_rank, args=(folder, rank, rounds, scenarios), daemon=True)
        for rank in range(RANKS)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(timeout=120 + 60 * rounds)
        assert process.exitcode == 0


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])

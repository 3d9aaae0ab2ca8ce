"""Simulated GPU ranks, whose traces are laid out as Kineto writes them."""

import json

import numpy as np

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevComm*)"
TRANSFER = 0.001


class GpuJob:
    """Each rank has a compute stream, which is at `time`, and a stream for collectives."""

    def __init__(self, ranks, per_host=None, seed=0):
        self.ranks = list(range(ranks))
        self.hosts = [f"node{rank // (per_host or ranks)}" for rank in self.ranks]
        self.time, self.network, self.step_start = np.zeros((3, ranks))
        self.events = [[] for _ in self.ranks]
        self.groups = {("default_pg", tuple(self.ranks)): "0"}
        self.steps = 0
        self.random = np.random.default_rng(seed)

    def record(self, rank, category, name, start, end, args=None):
        times = {"ts": round(1e6 * start, 3), "dur": round(1e6 * (end - start), 3)}
        self.events[rank].append(
            {"ph": "X", "cat": category, "name": name, **times, "args": args or {}}
        )

    def work(self, seconds, ranks=None, category="kernel", name="gemm"):
        """`seconds` is a number, or one for each rank. With no `category` there is no event."""
        seconds = np.broadcast_to(seconds, len(self.ranks))
        for rank in ranks or self.ranks:
            end = self.time[rank] + seconds[rank] * self.random.normal(1, 0.003)
            if category and seconds[rank]:
                self.record(rank, category, name, self.time[rank], end)
            self.time[rank] = end

    def load(self, seconds):
        name = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
        self.work(seconds, category="user_annotation", name=name)

    def collective(self, ranks=None, group="default_pg", kernel=ALL_REDUCE, blocks=True, **keys):
        """Keys: `lags` by rank, `bare` for no arguments, and `args` to change some by rank."""
        ranks = list(ranks or self.ranks)
        name = self.groups.setdefault((group, tuple(ranks)), str(len(self.groups)))
        starts = np.maximum(self.time, self.network)
        done = starts[ranks].max() + TRANSFER
        for rank in ranks:
            args = {
                "Collective name": "send" if kernel == SEND_RECV else "allreduce",
                "In msg nelems": 4096,
                "dtype": "Float",
                "Process Group Name": name,
                "Process Group Description": group,
                "Process Group Ranks": str(ranks),
            } | keys.get("args", {}).get(rank, {})
            end = done + self.random.uniform(0, 5e-6) + keys.get("lags", {}).get(rank, 0)
            self.record(rank, "kernel", kernel, starts[rank], end, {} if keys.get("bare") else args)
            self.network[rank] = end
            if blocks:
                self.time[rank] = end

    def step(self):
        self.time = np.maximum(self.time, self.network) + 1e-5
        for rank in self.ranks:
            span = self.step_start[rank], self.time[rank]
            self.record(rank, "user_annotation", f"ProfilerStep#{self.steps}", *span)
        self.step_start, self.steps = self.time.copy(), self.steps + 1

    def save(self, folder, name="rank{rank}.pt.trace.json"):
        for rank in self.ranks:
            config = [
                {"pg_name": number, "pg_desc": group, "ranks": list(ranks)}
                for (group, ranks), number in self.groups.items()
                if rank in ranks
            ]
            trace = {
                "distributedInfo": {
                    "rank": rank,
                    "world_size": len(self.ranks),
                    "pg_config": config,
                },
                "host_name": self.hosts[rank],
                "baseTimeNanoseconds": 1_780_000_000 * 10**9,
                "traceEvents": self.events[rank],
            }
            path = folder / name.format(rank=rank, host=self.hosts[rank])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(trace))


def data_parallel(extra=0.0, steps=30, ranks=4, **keys):
    """`extra` seconds of compute: a number, one for each rank, or one for each step and rank."""
    job = GpuJob(ranks, **keys)
    for seconds in np.broadcast_to(extra, (steps, ranks)):
        job.load(0.005)
        job.work(job.random.uniform(0.04, 0.05) + seconds)
        job.collective()
        job.step()
    return job


def overlapped(extra=0.0):
    """DDP: each bucket's all-reduce runs behind the rest of the backward pass."""
    job = GpuJob(4)
    for _ in range(25):
        job.work(job.random.uniform(0.02, 0.025) + np.asarray(extra))
        for _ in range(8):
            job.work(0.004)
            job.collective(blocks=False)
        job.step()
    return job


def accumulating(extra=0.0):
    job = GpuJob(4)
    for step in range(48):
        job.work(job.random.uniform(0.04, 0.05) + np.asarray(extra))
        if step % 4 == 3:
            job.collective()
        job.step()
    return job


def tensor_parallel(extra=0.0, kernel=ALL_REDUCE, bare=False):
    """Four replicas of two ranks each, which meet in every layer."""
    job = GpuJob(8)
    for _ in range(20):
        for _ in range(3):
            job.work(job.random.uniform(0.01, 0.02) + np.asarray(extra) / 3)
            for first in range(0, 8, 2):
                job.collective([first, first + 1], "mesh_tp", kernel, bare=bare)
        for first in range(2):
            job.collective(range(first, 8, 2), "mesh_dp")
        job.step()
    return job


def gloo_mesh(layouts, extra=0.0):
    """Two by two ranks. Their calls name no group, and the ranks of a row leave most alike."""
    job = GpuJob(4)
    mesh = {"job": [(0, 1, 2, 3)], "rows": [(0, 1), (2, 3)], "columns": [(0, 2), (1, 3)]}
    job.groups |= {(name, ranks): f"{name}{ranks}" for name in mesh for ranks in mesh[name]}
    for _ in range(12):
        job.work(0.05 + np.asarray(extra), category="cpu_op")
        for layout in layouts:
            job.work(job.random.uniform(0, 0.003, 4), category="cpu_op")
            lags = dict(enumerate(np.repeat(job.random.uniform(0, 0.002, 2), 2)))
            for ranks in mesh[layout]:
                job.collective(ranks, layout, "gloo:all_reduce", lags=lags)
        job.step()
    for event in (event for own in job.events for event in own if "gloo" in event["name"]):
        event.update(cat="user_annotation", args={"Input Dims": [[8, 2]], "Input type": ["float"]})
    return job


def pipeline(extra=0.0, names_peers=True):
    """Two replicas of three stages, which pass eight micro-batches along."""
    job = GpuJob(6)
    for _ in range(10):
        seconds = job.random.uniform(0.01, 0.011) + np.asarray(extra) / 8
        for _ in range(8):
            for rank in job.ranks:
                job.work(seconds, [rank])
                if rank < 4:
                    _send(job, rank, rank + 2, names_peers)
        for first in range(0, 6, 2):
            job.collective([first, first + 1], "mesh_dp")
        job.collective()
        job.step()
    return job


def _send(job, source, target, names_peers):
    pipe = tuple(range(source % 2, 6, 2))
    group = {
        "Process Group Name": job.groups.setdefault(("mesh_pp", pipe), str(len(job.groups))),
        "Process Group Ranks": str(list(pipe)),
    }
    peers = {source: {"Dst Rank": target}, target: {"Src Rank": source, "Collective name": "recv"}}
    args = {rank: group | (own if names_peers else {}) for rank, own in peers.items()}
    job.collective([source, target], "mesh_pp", SEND_RECV, args=args)
    del job.groups["mesh_pp", (source, target)]


def serving(extra=0.0, kernel="void vllm::cross_device_reduce_1stage<__half, 2>(vllm::RankData*)"):
    """Two replicas that never meet. There are no steps, and each trace has its own ends."""
    job = GpuJob(4)
    for ranks, layers in (([0, 1], 120), ([2, 3], 90)):
        for _ in range(layers):
            job.work(job.random.uniform(0.002, 0.004) + np.asarray(extra), ranks)
            job.collective(ranks, "undefined", kernel, bare=True)
    job.events = [own[6 * rank : len(own) - 2 * (rank % 2)] for rank, own in enumerate(job.events)]
    return job

"""Send rows through the workers: first to be located, shard by shard, then to be examined."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor

import pyarrow as pa

from pytest_labgates.audio.containers.verdict import Depth
from pytest_labgates.audio.gates.counting import Tally
from pytest_labgates.audio.layouts.members import by_name
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import grouping
from pytest_labgates.audio.pipeline.examine import examine
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.pipeline.locate import locate
from pytest_labgates.audio.pipeline.resume import Checkpoints
from pytest_labgates.audio.pipeline.supervision import run_tasks

_SHARDS_PER_TASK = {"offsets": 256, "members": 4, "files": 2048}
_CHUNKS = {"headers": (8192, 2**32), "checksums": (4096, 2**28), "decode": (2048, 2**27)}
"""The rows and bytes of a task: a few seconds of work at most, all that a crash can cost."""


def job_for(manifest: Manifest, depth: Depth = "headers") -> Job:
    layout = manifest.layout
    pair = getattr(layout, "pair", by_name)
    return Job(str(manifest.lab.root), manifest.settings, layout.storage, depth, pair)


def located(job: Job, executor: Executor, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """`tables` are sorted by shard, and never share one. So are those that come back."""
    most = _SHARDS_PER_TASK[job.storage]
    tasks = (task for table in tables for task in grouping.whole_shards(table, most))
    return (table for _, table in run_tasks(executor, locate, job, tasks))


def examined(
    job: Job, executor: Executor, tables: Iterable[pa.Table], saved: Checkpoints | None = None
) -> Iterator[pa.Table]:
    """Located rows with their verdicts. What is `saved` is kept by shard."""
    per_shard = saved is not None and job.storage != "files"
    rows, size = _CHUNKS[job.depth]
    tasks = (task for table in tables for task in grouping.chunks(table, rows, size, per_shard))
    if saved is None:
        yield from (result for _, result in run_tasks(executor, examine, job, tasks))
        return
    for chunk, result in run_tasks(executor, examine, job, tasks, saved.load):
        saved.save(chunk, result)
        yield result


def every_row(
    manifest: Manifest, executor: Executor, depth: Depth, tables: Iterable[pa.Table]
) -> Tally:
    """Examine all of `tables`, taking up where an interrupted run left off."""
    job, tally, cache = job_for(manifest, depth), Tally(manifest), manifest.lab.cache
    saved = Checkpoints(cache, job) if cache else None
    with grouping.by_shard(tables) as (total, grouped):
        tally.add_all(examined(job, executor, located(job, executor, grouped), saved), total)
    if saved:
        tally.rows_resumed, tally.seconds_resumed = saved.rows_loaded, saved.seconds_loaded
        if not tally.lost_a_worker:
            saved.clear()
    return tally

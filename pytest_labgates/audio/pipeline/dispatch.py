"""A pass over all the rows of a corpus."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.containers.header import Header
from pytest_labgates.audio.containers.verdict import Depth, require_decoder
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import grouping, locate
from pytest_labgates.audio.pipeline.examine import Examiner
from pytest_labgates.audio.pipeline.resume import Checkpoints
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.verdicts.counting import Tally

PROBED_ROWS = 2**14
"""From this many rows in a batch, it is worth asking first whether their shards exist."""


def tally_for(manifest: Manifest) -> Tally:
    return Tally(manifest.name, loose=manifest.layout.storage == "files")


def resuming_workers(manifest: Manifest, executor: Executor, depth: Depth) -> Workers:
    """Workers that take up where an interrupted pass left off."""
    require_decoder(manifest.settings.decoder)
    job, cache = manifest.job(depth), manifest.lab.cache
    return Workers(executor, job, Checkpoints(cache, job) if cache else None)


def every_row(manifest: Manifest, workers: Workers, tables: Iterable[pa.Table]) -> Tally:
    """Examine all of `tables`."""
    tally = tally_for(manifest)
    with located(workers, tables, AbsentShards(workers, tally)) as (total, found):
        total += tally.seen
        for table in workers.examined(found, total):
            tally.add(table)
            manifest.lab.progress(tally.seen, total, "clips")
    if workers.saved and not tally.faults.has("worker_killed") and not tally.faults.has("io"):
        workers.saved.clear()
    return tally


@contextmanager
def located(
    workers: Workers, tables: Iterable[pa.Table], absent: AbsentShards
) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """How many rows `absent` left, and those rows with their ranges of bytes, shard by shard."""
    with grouping.by_shard(map(absent.taken_from, tables)) as (total, grouped):
        yield total, workers.located(grouped)


class AbsentShards:
    """Counts the rows of missing shards as they are read, so that they need no sorting.

    A wrong `path_map` makes every row such a row. Those that this overlooks are found later.
    """

    def __init__(self, workers: Workers, tally: Tally) -> None:
        self._workers, self._tally = workers, tally
        self._exists: dict[str | None, bool] = {None: True}
        self._detail = ""

    @property
    def names(self) -> set[str | None]:
        return {name for name, exists in self._exists.items() if not exists}

    def taken_from(self, table: pa.Table) -> pa.Table:
        if len(table) < PROBED_ROWS or self._workers.job.storage == "files":
            return table
        labels, names = clips.labelled(table["shard"])
        if self._probe([names[labels[0]], names[labels[-1]]]).all():
            return table
        is_used = np.bincount(labels, minlength=len(names)) > 0
        exists = self._probe(
            [name if used else None for name, used in zip(names, is_used, strict=True)]
        )
        lost, rest = clips.split(table, ~exists[labels] & np.asarray(table["code"].is_null()))
        self._tally.add(clips.all_marked(lost, "missing_shard", self._detail))
        return rest

    def _probe(self, names: list[str | None]) -> np.typing.NDArray[np.bool_]:
        new = [{"shard": name} for name in dict.fromkeys(names) if name not in self._exists]
        for table in self._workers.run(locate.stat, [clips.from_rows(new)]):
            for row in table.select(["shard", "code", "detail"]).to_pylist():
                self._exists[row["shard"]] = row["code"] != "missing_shard"
                if row["code"] == "missing_shard":
                    self._detail = row["detail"]
        return np.array([self._exists[name] for name in names])


def headers_of(manifest: Manifest, table: pa.Table) -> list[Header]:
    """For discovery: the header of each clip of a few rows that can be read, in this process."""
    table = clips.plain(table.select(clips.SCHEMA.names))
    table = table.filter(table["code"].is_null())
    if not len(table):
        return []
    job = manifest.job("headers", complete=False).begun(table)
    with Examiner(job) as examiner:
        found = examiner.verdicts(locate.locate(job, table))
        return [header for _, header in found if isinstance(header, Header)]

"""A pass over the rows of a corpus: to locate their clips, or to examine them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.containers.verdict import Depth, require_decoder
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import known, locate
from pytest_labgates.audio.pipeline.grouping import ByShard
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.core.spool import Spool

PROBED_ROWS = 2**14
"""From this many rows in a batch, it is worth asking first whether their shards exist."""


class Pass:
    """The rows of `tables`, or else of the whole manifest. They come back shard by shard."""

    def __init__(
        self, manifest: Manifest, workers: Workers, tables: Iterable[pa.Table] | None = None
    ) -> None:
        self._lab, self._workers = manifest.lab, workers
        self._tables = manifest.layout.read((), workers) if tables is None else tables
        self._rows = ByShard()
        self._absent: dict[str | None, str | None] = {None: None}
        """Of each shard that was looked for, why it is missing or else None."""

    def located(self) -> Iterator[pa.Table]:
        """Each row with its range of bytes or its fault. No audio is read."""
        yield from self._of_missing_shards()
        yield from self._counted(self._workers.located(self._rows.tables()))

    def examined(self) -> Spool:
        """Each row with its verdict."""
        verdicts = clips.spooled(self._of_missing_shards())
        located = self._workers.located(self._rows.tables())
        for table in self._counted(self._workers.examined(located, len(self._rows))):
            verdicts.add(table)
        self._workers.finish()
        return verdicts

    def _counted(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        done = 0
        for table in tables:
            yield table
            done = min(done + len(table), len(self._rows))
            self._lab.progress(done, len(self._rows), "clips")

    def _of_missing_shards(self) -> Iterator[pa.Table]:
        """Reads all the rows, and gives at once those whose shard is plainly missing.

        A wrong `path_map` makes every row such a row, and this spares sorting them.
        """
        for table in self._tables:
            if len(table) >= PROBED_ROWS and self._workers.job.storage != "files":
                labels, names = clips.labelled(table["shard"])
                if any(self._why_absent([names[labels[0]], names[labels[-1]]])):
                    is_used = np.bincount(labels, minlength=len(names)) > 0
                    used = [name if is_used[at] else None for at, name in enumerate(names)]
                    details = self._why_absent(used)
                    is_lost = np.array(details, bool)[labels] & clips.pending(table)
                    lost, table = clips.split(table, is_lost)
                    yield clips.all_marked(lost, "missing_shard", next(filter(None, details)))
            self._rows.add(table)

    def _why_absent(self, names: list[str | None]) -> list[str | None]:
        new = [{"shard": name} for name in dict.fromkeys(names) if name not in self._absent]
        for table in self._workers.run(locate.stat, [clips.from_rows(new)]):
            for row in table.select(["shard", "code", "detail"]).to_pylist():
                is_missing = row["code"] == "missing_shard"
                self._absent[row["shard"]] = row["detail"] if is_missing else None
        return [self._absent[name] for name in names]


def examiners(manifest: Manifest, executor: Executor, depth: Depth) -> Workers:
    """Workers that read no clip again which an interrupted or a reused run found sound."""
    require_decoder(manifest.settings.decoder)
    lab, job = manifest.lab, manifest.job(depth)
    earlier = lab.reusable.get("audio.decode" if depth == "decode" else "audio.scan", {})
    return Workers(executor, job, known.Known(job, earlier.get(known.ARTIFACT), lab.cache))


def all_decoded(manifest: Manifest, workers: Workers) -> Spool:
    """Every row with the verdict of its decoding, by whichever gate of the run asks first."""
    return manifest.lab.once("audio-decoded", Pass(manifest, workers).examined)

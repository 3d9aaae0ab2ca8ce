"""Turn the bad rows of tables of clips into findings and artifacts. No Python runs for a row."""

from __future__ import annotations

import os
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import REMEDIES, SHARD_FAULTS, UNJUDGED, WHOLE_SHARD, status_of
from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.results import Finding
from pytest_labgates.core.spool import Spool
from pytest_labgates.core.text import counted, natural_key

MAX_SORTED_ROWS = 2**20
"""An artifact of more rows than this stays in the order in which they were read."""

_TEXT = pa.dictionary(pa.int32(), pa.string())
_LISTED = pa.schema(
    {
        "row": pa.int64(),
        **dict.fromkeys(("code", "shard", "member", "detail", "file"), _TEXT),
        "line": pa.int64(),
        "stops_loader": pa.bool_(),
    }
)


class Faults:
    """One finding for each bad row, grouped by its shard or, among loose files, its folder.

    A fault of a whole shard is one finding, however many rows it costs.
    """

    def __init__(self, corpus: str, loose: bool) -> None:
        self._corpus, self._loose = corpus, loose
        self._grave, self._single = FindingTable(), FindingTable()
        self._lost_rows: Counter[tuple[str, str]] = Counter()
        self._lost_details: dict[tuple[str, str], str] = {}
        self._lists = {name: Spool(_LISTED) for name in ("bad_rows", "bad_shards", "trait_rows")}

    def add(self, table: pa.Table) -> None:
        """Take the rows that have a code."""
        for code, faults in clips.by_value(table, "code"):
            if code not in UNJUDGED:
                rows, others = clips.split(faults, faults["row"].is_valid())
                self.keep("bad_rows", rows, stops_loader=code in SHARD_FAULTS)
                self.keep("bad_shards", others, stops_loader=code in SHARD_FAULTS)
            if code in WHOLE_SHARD:
                self._add_lost(code, faults)
            elif code in SHARD_FAULTS or code in UNJUDGED:
                self._add_each(self._grave, code, faults, rows=0)
            else:
                is_row = np.asarray(faults["row"].is_valid())
                self._add_each(self._single, code, faults, rows=is_row.astype(np.int64))

    def keep(self, artifact: str, rows: pa.Table, stops_loader: bool = False) -> None:
        """List these rows in an artifact."""
        if len(rows):
            flags = pa.array(np.full(len(rows), stops_loader))
            table = rows.append_column("stops_loader", flags)
            self._lists[artifact].add(table.select(_LISTED.names))

    def groups(self, faults: pa.Table) -> pa.ChunkedArray:
        """The shard or folder of each row or, if it names no audio, its manifest."""
        shards = faults["shard"]
        if self._loose:
            folders = pc.replace_substring_regex(shards.cast(pa.string()), "(^|/)[^/]*$", "")
            shards = pc.if_else(pc.equal(folders, ""), ".", folders)
        if not shards.null_count:
            return shards
        return pc.coalesce(shards.cast(pa.string()), faults["file"].cast(pa.string()), self._corpus)

    @property
    def tolerable_rows(self) -> int:
        return self._single.rows

    def findings(self) -> FindingTable:
        """What stops a loader or a check comes first."""
        lost = sorted(self._lost_rows, key=lambda k: (-self._lost_rows[k], natural_key(k[0]), k))
        findings = FindingTable(self._lost_shard(*key) for key in lost)
        findings.extend(self._grave)
        findings.extend(self._single)
        return findings

    def artifacts(self) -> dict[str, object]:
        """`bad_rows`, and any other list that has an entry."""
        lists = {name: rows for name, rows in self._lists.items() if rows or name == "bad_rows"}
        return {name: _in_order(rows) for name, rows in lists.items()}

    def _add_each(self, findings: FindingTable, code: str, faults: pa.Table, rows: object) -> None:
        faults = clips.plain(faults)
        shard, line = faults["shard"], clips.lines(faults)
        member = pc.binary_join_element_wise(shard, faults["member"], ":")
        clip, group = shard if self._loose else member, self.groups(faults)
        prefix = pc.if_else(clip.is_valid(), line, None)
        told = pc.binary_join_element_wise(prefix, faults["detail"], ": ", null_handling="skip")
        findings.add(
            code,
            pc.coalesce(clip, line, group),
            pc.binary_join_element_wise(told, REMEDIES[code], ". "),
            status_of(code),
            group=group,
            also=[line, member, pc.if_else(shard.is_null(), self._corpus, None)],
            rows=rows,
        )

    def _add_lost(self, code: str, faults: pa.Table) -> None:
        labels, shards = clips.labelled(faults["shard"])
        rows = np.bincount(labels, np.asarray(faults["row"].is_valid())).astype(int).tolist()
        firsts = np.flatnonzero(np.diff(labels, prepend=-1))
        present, picks = np.unique(labels[firsts], return_index=True)
        details = faults["detail"].take(firsts[picks]).cast(pa.string()).to_pylist()
        for label, detail in zip(present.tolist(), details, strict=True):
            key = shards[label] or self._corpus, code
            self._lost_rows[key] += rows[label]
            self._lost_details.setdefault(key, detail)

    def _lost_shard(self, shard: str, code: str) -> Finding:
        rows = self._lost_rows[shard, code]
        cost = f", which loses {counted(rows, 'row')}" if rows > 1 else ""
        message = f"{self._lost_details[shard, code]}{cost}. {REMEDIES[code]}"
        return Finding(code, shard, message, group=os.path.dirname(shard) or ".")


def _in_order(rows: Spool) -> pa.Table | Spool:
    if len(rows) > MAX_SORTED_ROWS:
        return rows
    plain = pa.schema({f.name: pa.string() if f.type == _TEXT else f.type for f in _LISTED})
    return pa.concat_tables([_LISTED.empty_table(), *rows.tables()]).cast(plain).sort_by("row")

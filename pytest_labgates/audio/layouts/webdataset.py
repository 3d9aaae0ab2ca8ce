"""`format: webdataset`: bare tars, in which neighbours with the same key make a sample."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.codes import SKIPPED, ClipError
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.shared import numbering, recognising, rows, tars
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.pipeline.workers import map_shards
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard
from pytest_labgates.core import discovery
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.fields import lookup
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed

_KEYED = re.compile(r"(?P<key>(?:.*/)?[^.]+)\.(?P<suffix>[^/]*)")
"""As the loader splits a name: at the first dot of its base name."""
_METADATA = re.compile(r"__[^/]*__(/|$)")
_MAY_BE_VIDEO = (".webm", ".mp4", ".mkv")
_PEEK_MEMBERS = 256
_MOST_HELD = 2**18
_TASKS = 64
_MOST_PER_TASK = 16

Entry = dict[str, Any]


class Sample(NamedTuple):
    key: str
    members: list[tar.Member]
    suffixes: list[str]

    @property
    def audio(self) -> list[tar.Member]:
        """A container that may hold video is the audio only of a sample that has no other."""
        found = [member for member in self.members if recognising.is_audio(member.name)]
        plain = [member for member in found if not _may_be_video(member)]
        return plain or list(filter(_may_be_video, self.members))


class WebDataset(Layout):
    """Each audio member is a row, and so is a sample that has none."""

    needs = ("shards",)
    takes = ("samples_without_audio",)
    offers = ("row", "tar_path", "tar_offset_data", "tar_nbytes", "member")
    rank = 2
    storage = "offsets"
    timed = False

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self.shards = paths.expand(lab, self.patterns)

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        own = self.own(wanted)
        per_task = 1 if own else min(len(self.shards) // _TASKS + 1, _MOST_PER_TASK)
        starts = range(0, len(self.shards), per_task)
        tasks = (tars.task(*self.shards[start : start + per_task]) for start in starts)
        first = 0
        listings = map_shards(self.lab, self.settings, executor, list_samples, tasks)
        for done, table in enumerate(_skipped_if_no_audio(listings), 1):
            is_row = np.asarray(table["position"].is_valid())
            numbers = pa.array(first + np.cumsum(is_row) - 1, mask=~is_row)
            table = clips.replaced(table, row=numbers)
            if own:
                values = self._sidecars(self.shards[done - 1], table, own)
                required = first == 0 and bool(is_row.any())
                table = rows.with_own(table, values, self.name, required=required)
            yield table
            first += int(is_row.sum())
            shards_done = min(done * per_task, len(self.shards))
            self.lab.progress(shards_done, len(self.shards), "shards listed")
        if gaps := paths.gaps(self.patterns, self.shards):
            yield clips.from_rows(gaps)

    def _sidecars(self, shard: str, table: pa.Table, names: list[str]) -> dict[str, list[Any]]:
        """Each row's value for a suffix, such as `txt`, or for a field, such as `json.speaker`."""
        samples = _samples(tars.members_of(self.lab, self.settings, shard))
        values: dict[str, list[Any]] = {name: [None] * len(table) for name in names}
        if not samples:
            return values
        with self.lab.file(shard).open() as stream:
            for row, position in enumerate(table["position"].to_pylist()):
                if position is None:
                    continue
                sample, record = samples[position], {}
                for member, suffix in zip(sample.members, sample.suffixes, strict=True):
                    if any(f"{name}.".startswith(f"{suffix}.") for name in names):
                        stream.seek(member.offset)
                        record[suffix] = _value(member, stream.read(member.size))
                for name in names:
                    values[name][row] = lookup(record, name)
        return values

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        damaged: list[Found] = []

        def subjects(candidate: Candidate) -> Iterator[Found]:
            members = [name for path in candidate.paths[:3] for name in _first_members(lab, path)]
            if any(map(recognising.is_audio, members)):
                yield _found(candidate)
            elif not members and numbering.series_in(candidate.paths)[0]:
                damaged.append(_found(candidate))

        candidates = [
            Candidate(os.path.join(folder, "*.tar"), [os.path.join(folder, name) for name in found])
            for folder, names in listing.items()
            if (found := [name for name in names if name.endswith(".tar")])
        ]
        most = recognising.MAX_OPENED
        answers = list(
            discovery.recognised(candidates, subjects, noun="folders of tars", most=most)
        )
        return recognising.with_damaged(answers, damaged)

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """A loader streams a whole tar, so each one with a fault is packed again."""
        names, kept = output.names(self.shards), []
        positions = self._bad_samples(bad, output)
        for shard in self.shards:
            if shard not in bad.shards:
                kept.append(output.refer(names[shard], shard))
                continue
            samples = _samples(tars.members_of(self.lab, self.settings, shard))
            sound = [each for at, each in enumerate(samples) if at not in positions[shard]]
            if sound:
                output.write_tar(names[shard], shard, (m for each in sound for m in each.members))
                kept.append(names[shard])
        if len(kept) < len(self.shards):
            kept = output.close_up(kept)
        rule = self.settings.samples_without_audio
        return {"shards": output.setting(kept), "samples_without_audio": rule}

    def _bad_samples(self, bad: BadRows, output: Output) -> dict[str, set[int]]:
        """The positions of the samples that have a bad row, by shard."""
        positions = collections.defaultdict(set)
        for table in self.read((), output.executor):
            tars.refuse_unread(table)
            for entry in bad.among(table).select(["shard", "position"]).to_pylist():
                positions[entry["shard"]].add(entry["position"])
        return positions


def _skipped_if_no_audio(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Tars that hold no audio at all are the wrong corpus, and not a damaged one."""
    held: list[pa.Table] = []
    count = 0
    for table in tables:
        held.append(table)
        count += len(table)
        has_no_audio = pc.all(clips.has_code(table, ["no_audio"]), min_count=0).as_py()
        if count > _MOST_HELD or not has_no_audio:
            yield from held
            yield from tables
            return
    yield from (clips.replaced(table, code=[SKIPPED] * len(table)) for table in held)


def list_samples(job: Job, shards: pa.Table) -> pa.Table:
    """The rows of these shards. `position` is the place of a row's sample in its shard."""
    entries: list[Entry] = []
    for name in shards["shard"].to_pylist():
        try:
            with Shard(job, name) as shard:
                entries += list(_entries(job.settings, name, shard))
        except ClipError as error:
            entries.append(tars.fault(name, error))
    return clips.plain(rows.table_of(entries))


def _entries(settings: Settings, name: str, shard: Shard) -> Iterator[Entry]:
    members, damage = tar.walk(shard)
    samples = _samples(members)
    faults = _misnamed(samples) | _key_faults(samples)
    if damage and samples and _may_be_cut(samples):
        faults[len(samples) - 1] = damage
    for position, sample in enumerate(samples):
        audio = sample.audio
        error = faults.get(position) or _sample_fault(settings, shard, sample)
        for member in audio or sample.members[:1]:
            entry = tars.entry(name, member) | {"position": position}
            if error:
                entry |= tars.fault(name, error)
            yield entry
    yield from _missing_sidecars(name, [s for at, s in enumerate(samples) if at not in faults])
    if damage:
        yield tars.fault(name, damage)


def _samples(members: list[tar.Member]) -> list[Sample]:
    """As the loader groups them. It passes over metadata, and names that have no suffix."""
    keyed = [
        (member, parts)
        for member in members
        if (parts := _KEYED.fullmatch(member.name)) and not _METADATA.match(member.name)
    ]
    samples = []
    for key, run in itertools.groupby(keyed, lambda each: each[1]["key"]):
        files = list(run)
        suffixes = [parts["suffix"].lower() for _, parts in files]
        samples.append(Sample(key, [member for member, _ in files], suffixes))
    return samples


def _key_faults(samples: list[Sample]) -> dict[int, ClipError]:
    """The samples whose key comes twice: whole each time, or in pieces."""
    places = collections.defaultdict(list)
    for position, sample in enumerate(samples):
        if len(set(sample.suffixes)) < len(sample.suffixes):
            continue
        places[sample.key].append(position)
    faults: dict[int, ClipError] = {}
    for key, positions in places.items():
        if len(positions) == 1 or not any(samples[at].audio for at in positions):
            continue
        if all(samples[at].suffixes == samples[positions[0]].suffixes for at in positions):
            detail = f"an earlier sample has the key {key}"
            faults |= dict.fromkeys(positions[1:], ClipError("duplicate", detail))
        else:
            detail = f"the files of {key} are apart, so a loader makes {len(positions)} samples"
            faults |= dict.fromkeys(positions, ClipError("split_sample", detail))
    return faults


def _misnamed(samples: list[Sample]) -> dict[int, ClipError]:
    """Neighbours with different keys, which together have the files of one usual sample."""
    kinds = collections.Counter(frozenset(sample.suffixes) for sample in samples if sample.audio)
    usual = sorted(max(kinds, key=kinds.__getitem__, default=()))
    faults: dict[int, ClipError] = {}
    for at, (one, other) in enumerate(itertools.pairwise(samples)):
        if len(one.suffixes) < len(usual) and sorted(one.suffixes + other.suffixes) == usual:
            detail = f"{one.key} and {other.key} each have a part of one sample"
            faults |= dict.fromkeys((at, at + 1), ClipError("split_sample", detail))
    return faults


def _may_be_cut(samples: list[Sample]) -> bool:
    """Whether the damage may have taken a part of the last sample before it."""
    return len(samples) == 1 or set(samples[-1].suffixes) < set(samples[-2].suffixes)


def _sample_fault(settings: Settings, shard: Shard, sample: Sample) -> ClipError | None:
    if len(set(sample.suffixes)) < len(sample.suffixes):
        suffix = collections.Counter(sample.suffixes).most_common(1)[0][0]
        return ClipError("repeated_member", f"the tar has {sample.key}.{suffix} twice")
    try:
        for member in filter(tars.is_parsed, sample.members):
            tars.parsed(member.name, shard.read(member.offset, member.size))
    except ClipError as error:
        return error
    if sample.audio:
        return None
    code = SKIPPED if settings.samples_without_audio == "skip" else "no_audio"
    return ClipError(code, f"the sample has only {listed(sample.suffixes)}")


def _missing_sidecars(name: str, samples: list[Sample]) -> Iterator[Entry]:
    """A warning for each clip that lacks a sidecar which most of its neighbours have."""
    samples = [sample for sample in samples if sample.audio]
    counts = collections.Counter(suffix for sample in samples for suffix in set(sample.suffixes))
    for suffix, count in counts.items():
        if len(samples) / 2 < count < len(samples) and not recognising.is_audio(f"a.{suffix}"):
            detail = f"it has no .{suffix}, as {count:,} of the {len(samples):,} samples have"
            for sample in (sample for sample in samples if suffix not in sample.suffixes):
                warning = tars.fault(name, ClipError("missing_sidecar", detail))
                yield warning | {"member": sample.audio[0].name}


def _may_be_video(member: tar.Member) -> bool:
    return member.name.lower().endswith(_MAY_BE_VIDEO)


def _value(member: tar.Member, data: bytes) -> Any:
    try:
        return tars.parsed(member.name, data)
    except ClipError:
        return None


def _first_members(lab: Lab, name: str) -> list[str]:
    """The first names in a tar, as far as it can be read."""
    names = []
    with (
        contextlib.suppress(InputError, tarfile.TarError),
        lab.file(name).open() as stream,
        tarfile.open(fileobj=stream, mode="r:") as archive,
    ):
        for member in itertools.islice(archive, _PEEK_MEMBERS):
            names.append(member.name)
            if recognising.is_audio(member.name):
                break
    return names


def _found(candidate: Candidate) -> Found:
    """Ranges for numbered tars, and the glob for several that have no numbers."""
    folder = os.path.basename(os.path.dirname(candidate.pattern))
    shards = numbering.as_setting(candidate.paths)
    if isinstance(shards, list) and set(shards).issubset(candidate.paths):
        shards = candidate.pattern
    return Found(discovery.subject_name(folder, "audio"), {"shards": shards})


LAYOUT = WebDataset

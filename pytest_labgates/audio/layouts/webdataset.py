"""`format: webdataset`: bare tars, in which neighbours with the same key make a sample."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips, numbering
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output, members_of
from pytest_labgates.audio.codes import SKIPPED, UNJUDGED, ClipError
from pytest_labgates.audio.layouts import labels, paths, recognising, rows, sidecars
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.pipeline.workers import map_shards
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard
from pytest_labgates.core import discovery
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import in_order
from pytest_labgates.core.reading.fields import lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed

_KEYED = re.compile(r"(?P<key>(?:.*/)?[^.]+)\.(?P<suffix>[^/]*)")
"""As the loader splits a name: at the first dot of its base name."""
_KEYED_AS_IN_WENET = re.compile(r"(?P<key>.+)\.(?P<suffix>[^./]*)")
_LISTS = re.compile(r"(\.list|_list|_list\.txt)$")
"""How WeNet's files end that name one tar on each line."""
_METADATA = re.compile(r"__[^/]*__(/|$)")
_MAY_BE_VIDEO = (".webm", ".mp4", ".mkv")
_PEEKED_TARS, _PEEKED_MEMBERS, _VOTING_TARS = 64, 256, 8
_MOST_LABELS = 32
_TASKS, _MOST_PER_TASK = 64, 16
"""Shards share a task where there would be more tasks than this."""


class Sample(NamedTuple):
    key: str
    members: list[tar.Member]
    suffixes: list[str]

    @property
    def audio(self) -> list[tar.Member]:
        """A container that may hold video is the audio only of a sample that has no other."""
        found = [member for member in self.members if recognising.is_audio(member.name)]
        plain = [member for member in found if not _may_be_video(member.name)]
        return plain or [member for member in self.members if _may_be_video(member.name)]


class WebDataset(Layout):
    """Each audio member is a row, and so is a sample that has none."""

    needs = ("shards",)
    takes = ("samples_without_audio",)
    offers = ("row", "tar_path", "tar_offset_data", "tar_nbytes", "member")
    rank = 2
    has_label_files = True
    storage = "offsets"

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self.shards = paths.expand(lab, self.patterns)
        if _is_listed(settings):
            self.shards = [tar for name in self.shards for tar in self._tars_in(lab.file(name))]

    def _tars_in(self, file: LabFile) -> Iterator[str]:
        stored = [line for _, line in rows.texts(file)]
        folders = paths.enclosing(self.lab, file)
        return map(paths.Resolver(self.lab, folders, stored.copy), filter(None, stored))

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        first = 0
        for table in self._listings(wanted, executor):
            is_row = np.asarray(table["position"].is_valid())
            for name in self.own(wanted) if not first and is_row.any() else ():
                if table[clips.OWN + name].null_count == len(table):
                    raise rows.no_field(self.name, name)
            yield clips.replaced(table, row=pa.array(first + np.cumsum(is_row) - 1, mask=~is_row))
            first += int(is_row.sum())
        if faults := paths.unnamed(self.lab, self.patterns, self.shards):
            yield clips.from_rows(faults)

    def _listings(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        """The rows of each shard. `map_shards` carries no further columns, such as labels."""
        own, per_task = self.own(wanted), 1
        if own or labels.ALL in wanted:
            usual = self._usual_suffix() if labels.ALL in wanted else None
            work = functools.partial(_listed, self.job(), own=own, usual=usual)
            tables: Iterable[pa.Table] = map(work, self.shards)
            if executor:
                tables = (table for _, table in in_order(executor, work, self.shards))
        else:
            per_task = min(len(self.shards) // _TASKS + 1, _MOST_PER_TASK)
            starts = range(0, len(self.shards), per_task)
            tasks = ([{"shard": name} for name in self.shards[at : at + per_task]] for at in starts)
            tables = map_shards(
                self.lab, self.settings, executor, list_samples, map(clips.from_rows, tasks)
            )
        for done, table in enumerate(tables, 1):
            yield table
            total = len(self.shards)
            self.lab.progress(min(done * per_task, total), total, "shards listed")

    def has_labels(self) -> bool:
        """Only a listing of every tar shows that there is none. A long one is left to the gate."""
        suffixes: set[str] = set()
        are_many = len(self.shards) > _PEEKED_TARS
        for shard in self.shards:
            names = list(_first_members(self.lab, shard))
            suffixes.update(*self._suffixes(names))
            if are_many or len(names) == _PEEKED_MEMBERS or len(suffixes) > 1:
                return True
        return False

    def _suffixes(self, names: Iterable[str]) -> list[list[str]]:
        """Those of each sample that has audio."""
        samples = _samples([tar.Member(name, 0, 0) for name in names], self.settings)
        return [sample.suffixes for sample in samples if sample.audio]

    def _usual_suffix(self) -> str:
        """That of a clip in three samples of four, if there is one. WeNet takes every suffix."""
        found = []
        for shard in () if _is_listed(self.settings) else rows.spread(self.shards, _VOTING_TARS):
            with contextlib.suppress(InputError):
                found += self._suffixes(_first_members(self.lab, shard))
        votes = collections.Counter(filter(_is_clip, itertools.chain(*found)))
        return next((suffix for suffix, n in votes.most_common(1) if n >= 0.75 * len(found)), "")

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        in_lists: set[str] = set()

        def lists(candidate: Candidate) -> Iterator[Found]:
            first = recognising.first_lines(lab.file(lab.root / candidate.paths[0]))[0]
            if first.strip().endswith(recognising.TARS):
                named = cls(lab, Settings(format="webdataset", shards=candidate.pattern)).shards
                for found in _recognised(lab, named, _name(candidate, ""), candidate.pattern):
                    in_lists.update(named)
                    yield found

        def folders(candidate: Candidate) -> Iterator[Found]:
            split = os.path.basename(candidate.pattern).removesuffix(".tar").strip("*")
            if not in_lists.issuperset(candidate.paths):
                shards = recognising.setting_of(lab, candidate)
                yield from _recognised(lab, candidate.paths, _name(candidate, split), shards)

        yield from recognising.opened(listing, _LISTS, lists)
        candidates = [each for item in listing.items() for each in _candidates(*item)]
        most = recognising.MAX_OPENED
        yield from discovery.recognised(candidates, folders, noun="folders of tars", most=most)

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """A loader streams a whole tar, so each one with a fault is packed again."""
        names, kept, job = output.names(self.shards), [], self.job()
        positions = self._bad_samples(bad, output)
        for shard in self.shards:
            if shard not in bad.shards:
                kept.append(output.refer(names[shard], shard))
                continue
            samples = _samples(members_of(job.session, shard), self.settings)
            sound = [each for at, each in enumerate(samples) if at not in positions[shard]]
            if sound:
                output.write_tar(names[shard], shard, (m for each in sound for m in each.members))
                kept.append(names[shard])
        rule = {"samples_without_audio": self.settings.samples_without_audio}
        if _is_listed(self.settings):
            output.write_lines("data.list", (output.final(name).encode() for name in kept))
            return {"shards": "data.list", **rule}
        if len(kept) < len(self.shards) or bad.lost_shards():
            kept = output.close_up(kept)
        return {"shards": output.setting(kept), **rule}

    def _bad_samples(self, bad: BadRows, output: Output) -> dict[str, set[int]]:
        """The positions of the samples that have a bad row, by shard."""
        positions = collections.defaultdict(set)
        for table in self.read((), output.executor):
            for lost in table.filter(clips.has_code(table, ["io", "crash"])).to_pylist():
                message = f"{lost['detail']}. {UNJUDGED[lost['code']]}"
                raise InputError("io", lost["shard"] or "executor", message)
            for entry in bad.among(table).select(["shard", "position"]).to_pylist():
                positions[entry["shard"]].add(entry["position"])
        return positions


def list_samples(job: Job, shards: pa.Table) -> pa.Table:
    """The rows of these shards. `position` is the place of a row's sample in its shard."""
    entries = [entry for name in shards["shard"].to_pylist() for entry in _entries(job, name)]
    return clips.from_rows(entries)


def _listed(job: Job, name: str, own: Sequence[str], usual: str | None) -> pa.Table:
    """The rows of a shard, with their values for a suffix, such as `txt`, or for `json.speaker`.

    With `usual`, the suffix that clips must have unless it is empty, they have their labels too.
    """
    entries = _entries(dataclasses.replace(job), name, own)
    records = [entry.get("sidecars", {}) for entry in entries]
    values = {each: [lookup(record, each) for record in records] for each in own}
    table = rows.with_own(clips.from_rows(entries), values, name, required=False)
    if usual is None:
        return table
    odd = {at for at, record in enumerate(records) if usual and record and usual not in record}
    records = [{} if at in odd else record for at, record in enumerate(records)]
    detail = f"a loader finds no {usual!r} in this sample, as it does in most"
    table = clips.marked(table, dict.fromkeys(odd, ("odd_suffix", detail)))
    has_roles = any("." in suffix and _is_clip(suffix) for record in records for suffix in record)
    found = [dict(_labels(record, job.settings, has_roles)) for record in records]
    columns = collections.Counter(itertools.chain(*found)).most_common(_MOST_LABELS)
    return labels.added(table, {key: [each.get(key) for each in found] for key, _ in columns})


def _labels(
    values: dict[str, Any], settings: Settings, has_roles: bool
) -> Iterator[tuple[str, object]]:
    """Each sidecar is a label, and so are the fields of a JSON one that have a label's name.

    So is each clip, in any codec, if clips have roles such as that of `target.wav`.
    """
    for suffix, value in values.items():
        if has_roles and _is_clip(suffix):
            yield f"{labels.LABEL}{suffix.rpartition('.')[0] or 'main'} clip", "…"
        elif not _is_clip(suffix):
            is_unlabelled = suffix.endswith(("cls", "cls2")) and value == -1
            yield labels.LABEL + suffix, None if is_unlabelled else value
        if isinstance(value, dict):
            for column, key in labels.sources(value, settings).items():
                yield column.replace(labels.LABEL, f"{labels.LABEL}{suffix}."), value.get(key)


def _entries(job: Job, name: str, own: Sequence[str] = ()) -> list[rows.Entry]:
    try:
        with Shard(job.session, name) as shard:
            members, damage = tar.walk(shard)
            samples = _samples(members, job.settings)
            faults = _key_faults(samples)
            entries = []
            for position, sample in enumerate(samples):
                found = _sample(job.settings, shard, sample, own) | {"position": position}
                found |= faults.get(position, {})
                entries += [
                    rows.member(name, each) | found for each in sample.audio or sample.members[:1]
                ]
    except ClipError as error:
        return [rows.fault(name, error.code, error.detail)]
    return entries + ([rows.fault(name, damage.code, damage.detail)] if damage else [])


def _sample(settings: Settings, shard: Shard, sample: Sample, own: Sequence[str]) -> rows.Entry:
    """Its sidecars and their digest, or its fault. One that is not read is given as `…`."""
    if len(set(sample.suffixes)) < len(sample.suffixes):
        suffix = collections.Counter(sample.suffixes).most_common(1)[0][0]
        return {"code": "repeated_member", "detail": f"the tar has {sample.key}.{suffix} twice"}
    values, digest = {}, 0
    try:
        for member, suffix in zip(sample.members, sample.suffixes, strict=True):
            is_wanted = any(f"{name}.".startswith(f"{suffix}.") for name in own)
            if is_wanted or sidecars.is_parsed(member.name, member.size):
                data = shard.read(member.offset, member.size)
                values[suffix] = sidecars.parsed(member.name, data)
                digest = zlib.crc32(data, digest)
            else:
                sidecars.require_whole(member, shard.read)
                values[suffix] = "…" if member.size else None
    except ClipError as error:
        return {"code": error.code, "detail": error.detail}
    if sample.audio:
        return {"sidecars": values, "label": digest}
    code = SKIPPED if settings.samples_without_audio == "skip" else "no_audio"
    return {"code": code, "detail": f"the sample has only {listed(sample.suffixes)}"}


def _samples(members: list[tar.Member], settings: Settings) -> list[Sample]:
    """As the loader groups them. It passes over metadata, and names that have no suffix."""
    split = (_KEYED_AS_IN_WENET if _is_listed(settings) else _KEYED).fullmatch
    keyed = [
        (member, parts)
        for member in members
        if (parts := split(member.name)) and not _METADATA.match(member.name)
    ]
    samples = []
    for key, run in itertools.groupby(keyed, lambda each: each[1]["key"]):
        files = list(run)
        suffixes = [parts["suffix"].lower() for _, parts in files]
        samples.append(Sample(key, [member for member, _ in files], suffixes))
    return samples


def _key_faults(samples: list[Sample]) -> dict[int, rows.Entry]:
    """The samples whose key comes twice: whole each time, or in pieces."""
    places = collections.defaultdict(list)
    for position, sample in enumerate(samples):
        if len(set(sample.suffixes)) < len(sample.suffixes):
            continue
        places[sample.key].append(position)
    faults: dict[int, rows.Entry] = {}
    for key, positions in places.items():
        if len(positions) == 1 or not any(samples[at].audio for at in positions):
            continue
        if all(samples[at].suffixes == samples[positions[0]].suffixes for at in positions):
            detail = f"an earlier sample has the key {key}"
            faults |= {at: {"code": "duplicate", "detail": detail} for at in positions[1:]}
        else:
            detail = f"the files of {key} are apart, so a loader makes {len(positions)} samples"
            faults |= {at: {"code": "split_sample", "detail": detail} for at in positions}
    return faults


def _is_listed(settings: Settings) -> bool:
    first = settings.shards if isinstance(settings.shards, str) else settings.shards[0]
    return bool(_LISTS.search(first))


def _may_be_video(name: str) -> bool:
    return name.lower().endswith(_MAY_BE_VIDEO)


def _is_clip(suffix: str) -> bool:
    return recognising.is_audio(f"a.{suffix}") or _may_be_video(f".{suffix}")


def _first_members(lab: Lab, name: str) -> Iterator[str]:
    """The first names in a tar, as far as it can be read."""
    try:
        with lab.file(name).open() as stream, tarfile.open(fileobj=stream) as archive:
            yield from (member.name for member in itertools.islice(archive, _PEEKED_MEMBERS))
    except (tarfile.TarError, EOFError, zlib.error):
        pass
    except InputError as error:
        if error.finding.code == "io":
            raise


def _candidates(folder: str, names: Sequence[str]) -> Iterator[Candidate]:
    """A folder's tars, by the split that their names give.

    A compressed one must be numbered as a shard is. Any other is an archive, as corpora come in.
    """
    found = [name for name in names if name.endswith(recognising.TARS)]
    series = (each for each in numbering.series_in(found)[0] if each.is_of_shards)
    numbered = {name for each in series for name in each.names.values()}
    splits = collections.defaultdict(list)
    for name in found:
        if name in numbered or name.endswith(".tar"):
            words = recognising.words(name) & recognising.SPLITS
            splits[min(words, default="")].append(os.path.join(folder, name))
    for split, members in splits.items():
        glob = f"*{split}*.tar" if split and len(splits) > 1 else "*.tar"
        yield Candidate(os.path.join(escape(folder), glob), members)


def _recognised(lab: Lab, tars: Sequence[str], name: str, shards: object) -> Iterator[Found]:
    is_readable = False
    with contextlib.suppress(InputError):
        for member in (member for each in tars[:3] for member in _first_members(lab, each)):
            if recognising.is_audio(member):
                yield Found(name, {"shards": shards})
                return
            is_readable = True
    if not is_readable and numbering.series_in(tars)[0]:
        yield recognising.Suspect(name, {"shards": shards})


def _name(candidate: Candidate, split: str) -> str:
    folder = os.path.basename(os.path.dirname(candidate.paths[0]))
    return discovery.subject_name(split, folder, "audio")


LAYOUT = WebDataset

"""Which of a lab's files may be audio or manifests, and what to call the subjects that they are.

A manifest is recognised by its start alone, however damaged. Its gates then say what is wrong.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_labgates.audio import numbering
from pytest_labgates.core import discovery
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import delimited, tables
from pytest_labgates.core.reading.files import (
    LabFile,
    csv_rows,
    parse_record,
    read_json,
    unreadable,
)
from pytest_labgates.core.reading.formats import named_by
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError

AUDIO_EXTENSIONS = {
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf"),
    *(".w64", ".rf64", ".m4a", ".aac", ".wma", ".amr", ".webm", ".mka"),
}
TARS = (".tar", ".tar.gz", ".tgz")
TABLES = re.compile(r"(?i)\.(parquet|(csv|tsv|jsonl|json)(\.gz)?)$")
MAX_OPENED, MAX_UNLIKELY = 5000, 200
PEEK_BYTES, _PEEK_ROWS, _MOST_JSON = 2**16, 100, 2**24

TRAINING = {"train", "training", "trainset"}
HELD_OUT = {
    *("test", "testing", "testset", "dev", "devset", "val", "valid", "validation", "eval"),
    *("heldout", "holdout"),
}
SPLITS = TRAINING | HELD_OUT
_MANIFEST_WORDS = {"manifest", "cuts", "recordings", "metadata"}
_LISTS = re.compile(r"(^|/)data\.list$|filelist.*\.txt")
_DATASETS = (".parquet", ".arrow")
_LIKELY = re.compile(r"(?i)manifest|cuts|recordings|train|dev|val|test|audio|speech|metadata")
_NUMBER = re.compile(r"(?<=[-_.])[0-9]+(-of-[0-9]+(-[0-9a-f]{16})?)?(?=\.[a-z.]+$)")


class Suspect(Found):
    """Files too damaged to recognise. They are a subject if the lab has other audio.

    Otherwise a split whose download failed would vanish, and the run would pass.
    """


def is_audio(name: str) -> bool:
    """macOS writes a hidden `._` twin beside each file."""
    extension = name[name.rfind(".") :].lower()
    return extension in AUDIO_EXTENSIONS and not name.rpartition("/")[2].startswith("._")


def may_hold_audio(name: str) -> bool:
    return is_audio(name) or name.endswith(TARS)


def words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))


def is_named_as_manifest(name: str) -> bool:
    """As `train.csv` and `dev_manifest.json` are, and `train_log.csv` is not."""
    found = words(_NUMBER.sub("", os.path.basename(name)).partition(".")[0])
    splits = {*SPLITS, "validated"}
    is_split = found & splits and found <= {*splits, "clean", "other"}
    return bool(found & _MANIFEST_WORDS or is_split or _LISTS.search(name))


def opened(
    listing: Listing, names: re.Pattern[str], subjects: Callable[[Candidate], Iterable[Found]]
) -> Iterator[Found | Remark]:
    """The subjects among the files with such names. Of unlikely ones, only so many are opened."""
    has_audio = any(may_hold_audio(name) for each in listing.values() for name in each)
    named, others = [], []
    for each in sorted(series(listing, names), key=lambda each: not _LIKELY.search(each.pattern)):
        if has_audio and is_named_as_manifest(each.paths[0]):
            named.append(each)
        elif has_audio or _LIKELY.search(each.pattern) or each.pattern.endswith(_DATASETS):
            others.append(each)
    chosen = named + others[:MAX_UNLIKELY]
    yield from discovery.recognised(chosen, subjects, noun="audio manifests", most=MAX_OPENED)
    if has_audio and others[MAX_UNLIKELY:]:
        yield Remark(f"not opened: tables with no manifest's name, past the first {MAX_UNLIKELY}")


def series(listing: Listing, names: re.Pattern[str]) -> list[Candidate]:
    """The files with such names. Those of a folder that differ only in a number are one."""
    as_glob = functools.partial(_NUMBER.sub, "*")
    return [
        candidate
        for folder, each in listing.items()
        for candidate in discovery.candidates_in(folder, filter(names.search, each), as_glob)
    ]


def setting_of(lab: Lab, candidate: Candidate) -> str | list[str]:
    """For numbered shards, a range of those that are there and a glob for those to come."""
    names = [escape(path) for path in candidate.paths]
    found, patterns = numbering.series_in(names)
    for each in found:
        fitting = {lab.name(match.path) for match in lab.find(each.glob, strict=False)}
        grows = each.is_of_shards and fitting <= set(candidate.paths)
        is_bounded = grows and (each.total or len(each.names) == 1)
        patterns += ([] if is_bounded else each.patterns()) + ([each.glob] if grows else [])
    if set(patterns) <= set(names) and names[1:]:
        fitting = {lab.name(match.path) for match in lab.find(candidate.pattern, strict=False)}
        patterns = [candidate.pattern] if fitting == set(candidate.paths) else patterns
    return patterns if patterns[1:] else patterns[0]


def name_of(candidate: Candidate) -> str:
    """What the file's name says beyond the format's own words, or else its folder's name."""
    folder, name = os.path.split(candidate.paths[0])
    name = _NUMBER.sub("", name) if candidate.paths[1:] else name
    stem = re.sub(r"tarred_audio|manifests?|[0-9]+-of-.*", "", name.partition(".")[0]).strip("-_")
    if stem in ("", "cuts", "recordings", "part", "metadata", "data"):
        stem = os.path.basename(folder.removesuffix("/sharded_manifests")) or stem
    return discovery.subject_name(stem, "audio")


def first_bytes(file: LabFile) -> bytes:
    """Unzipped as far as that can be done."""
    try:
        with file.path.open("rb") as stream:
            data = stream.read(PEEK_BYTES)
    except OSError as error:
        raise unreadable(file.name, error) from None
    if not data.startswith(b"\x1f\x8b"):
        return data
    unzipper, unzipped = zlib.decompressobj(wbits=31), b""
    with contextlib.suppress(zlib.error):
        for start in range(0, len(data), 256):
            if len(unzipped) < PEEK_BYTES:
                unzipped += unzipper.decompress(data[start : start + 256])
    return unzipped[:PEEK_BYTES]


def first_lines(file: LabFile) -> list[str]:
    """With what is ASCII in them, even if the file is in UTF-16 or a Windows code page."""
    text = first_bytes(file).replace(b"\0", b"").decode(errors="ignore").removeprefix("\ufeff")
    return re.split(r"\r*\n|\r", text, maxsplit=_PEEK_ROWS)[:_PEEK_ROWS]


def first_rows(file: LabFile) -> list[dict[str, Any]]:
    """At least one, which has every column of a table. Of Parquet, only the text is read."""
    if file.suffix in tables.PARQUET:
        shape = tables.header(file)
        return [shape | row for row in _parquet_text(file)] or [shape]
    lines, found = first_lines(file), []
    if file.suffix in tables.CSV:
        with contextlib.suppress(InputError):
            for _, cells in delimited.Rows(lines, "\t" if file.suffix == ".tsv" else ",", str):
                found.append(cells)
        body = found if found and any(map(is_audio, found[0])) else found[1:]
        return [dict(zip(found[0], cells, strict=False)) for cells in body] or [{}]
    if len(lines) == 1 and file.size > PEEK_BYTES:
        with contextlib.suppress(InputError):
            return [tables.header(file)]
    return list(filter(None, (parse_record(line.encode()) for line in lines))) or [{}]


def damage(lab: Lab, path: str) -> str:
    """What keeps a file from being any table or JSON at all, such as `is empty`, or nothing."""
    try:
        file = lab.file(lab.root / path)
        if not (start := first_bytes(file)).strip(b"\0 \r\n"):
            return "is empty" if file.size < 64 else "cannot be read"
        if file.suffix in tables.PARQUET:
            tables.header(file)
        elif seen := named_by(start):
            return f"is {seen}"
        elif file.suffix in tables.CSV:
            return "" if list(itertools.islice(csv_rows(file), 1, 2)) else "has no rows"
        elif file.suffix in tables.JSONL and first_rows(file) == [{}] and file.size < _MOST_JSON:
            read_json(file)
    except InputError:
        return "cannot be read"
    return ""


def _parquet_text(file: LabFile) -> list[dict[str, Any]]:
    with contextlib.suppress(pa.ArrowException, OSError), file.path.open("rb") as stream:
        parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
        texts = [column.path for column in parquet.schema if column.logical_type.type == "STRING"]
        batches = itertools.islice(parquet.iter_batches(_PEEK_ROWS, columns=texts), 1)
        return [row for batch in batches for row in batch.to_pylist()]
    return []

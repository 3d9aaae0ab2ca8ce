"""`format: huggingface`: audio embedded in Parquet, or in the Arrow files of `save_to_disk`."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.cleaning.tables import copy_table
from pytest_labgates.audio.layouts import labels, recognising, rows
from pytest_labgates.audio.layouts.huggingface import embedded
from pytest_labgates.audio.layouts.huggingface.embedded import Stored
from pytest_labgates.audio.layouts.listed import Listed
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core import discovery
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import formats, tables
from pytest_labgates.core.reading.columns import converted, tidied
from pytest_labgates.core.reading.files import LabFile, foreign, read_json, read_text
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed

_AUDIO = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3[\x02-\x04]\0|NIST_1A|ftypM4A", re.DOTALL)
_LANGUAGES = ("language", "lang", "locale")
_SPLIT = re.compile(r"(?P<split>.+)-[0-9]+-of-(?P<total>[0-9]+)(-[0-9a-f]{16})?\.parquet")


class HuggingFace(Listed):
    needs = ("manifest", "shards", "files")
    takes = ("columns",)
    renames = ("audio", "duration_s", "language", "text", "speaker")
    in_folder = ("**/*.parquet", "**/data-*-of-*.arrow")
    file_names = re.compile(r"\.parquet$|^data-[0-9]+-of-[0-9]+\.arrow$")
    storage = "embedded"
    extract = staticmethod(embedded.cells)

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self.shards = [file.name for file in self.files]
        self._schema: pa.Schema | None = None
        self._damaged: dict[str, rows.Entry] = {}
        for file in self.files:
            if file.suffix not in (*tables.PARQUET, ".arrow"):
                advice = "Write the dataset with `to_parquet` or `save_to_disk`."
                raise formats.unread_format(file.name, [".parquet", ".arrow"], advice=advice)

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> list[pa.Table]:
        """Reads the small columns, and none of the audio."""
        try:
            with embedded.opened(file) as stored:
                self._schema = self._schema or stored.schema
                _require_columns(file, stored.schema, self._schema)
                return [self._clips(file, stored, wanted)]
        except pa.ArrowInvalid:
            seen = foreign(file)
            detail = "it cannot be read to its end, as when a copy is cut short"
            if seen not in ("", "a Parquet file", "an Arrow stream"):
                detail = f"it is {seen}, and no dataset"
            self._damaged[file.name] = rows.fault(file.name, "corrupt_shard", detail)
            return []

    def faults(self) -> Iterator[rows.Entry]:
        yield from (*self._damaged.values(), *self.absent)

    def _clips(self, file: LabFile, stored: Stored, wanted: Sequence[str]) -> pa.Table:
        audio = embedded.audio_column(file.name, stored.schema, self.settings)
        positions, offsets, counts, sizes = np.array(stored.groups, np.int64).reshape(-1, 4).T
        places = np.arange(counts.sum())
        columns = {
            "offset": pa.array(places + np.repeat(offsets - (counts.cumsum() - counts), counts)),
            "nbytes": pa.array(np.repeat(sizes // np.maximum(counts, 1) + 1, counts)),
            "position": pa.array(np.repeat(positions, counts)),
        }
        if (names := stored.leaf(f"{audio}.path")) is not None:
            columns["member"] = converted(names, "text")
        if (languages := self._optional(file, stored, "language", wanted)) is not None:
            columns["language"] = converted(tidied(languages), "text")
        faults = {}
        if (durations := self._optional(file, stored, "duration_s", wanted)) is not None:
            seconds = converted(tidied(durations), "float")
            columns |= {"duration": seconds, "length": seconds}
            faults = clips.field_faults("the duration", seconds, required=True)
        table = rows.placed(file, places, shard=rows.repeated(file.name, len(places)), **columns)
        table = clips.marked(table, faults)
        for name in self.own(wanted):
            table = table.append_column(clips.OWN + name, _required(file, stored, name))
        try:
            return labels.added(table, self._labels(file, stored) if labels.ALL in wanted else {})
        except pa.ArrowInvalid:
            self._damaged[file.name] = rows.fault(file.name, "corrupt_shard", "a column is damaged")
            return table

    def _labels(self, file: LabFile, stored: Stored) -> dict[str, pa.Array]:
        """Any plain column may tell two examples apart, such as a question about the clip."""
        columns = {
            labels.TAG + field.name: field.name
            for field in stored.schema
            if not (field.type.num_fields or embedded.holds_bytes(field.type))
        }
        classes, found = embedded.declared(stored.schema, "ClassLabel"), {}
        columns |= {labels.LABEL + name: name for name in classes}
        columns |= labels.sources(stored.schema.names, self.settings)
        with embedded.damage_as_invalid():
            for column, name in columns.items():
                values = _required(file, stored, name)
                values.validate(full=True)
                found[column] = _classes(values, classes[name]) if name in classes else values
        return found

    def _optional(
        self, file: LabFile, stored: Stored, name: str, wanted: Sequence[str]
    ) -> pa.Array | None:
        """The Hub has durations in many units, so only a column that says seconds is believed."""
        usual = _LANGUAGES if name == "language" else (name,)
        present = next((each for each in usual if each in stored.schema.names), None)
        chosen = self.settings.column(name) or present or (name if name in wanted else None)
        return _required(file, stored, chosen) if chosen else None

    def has_labels(self) -> bool:
        """Every file has the columns of the first."""
        found = (labels.of(t) for file in self.files for t in self.rows_of(file, [labels.ALL]))
        columns = (values for each in itertools.takewhile(bool, found) for values in each.values())
        return any(values.null_count < len(values) for values in columns)

    def stated_rows(self) -> tuple[int, str] | None:
        """`load_dataset` refuses a split that has another size than the dataset's card states."""
        folder, parts = os.path.dirname(self.shards[0]), _SPLIT.fullmatch(self.files[0].path.name)
        card = os.path.join(os.path.dirname(folder), "README.md")
        stated = super().stated_rows()
        if parts and int(parts["total"]) == len(self.files) and self.lab.is_file(card):
            count = _in_card(self.lab.file(card), os.path.basename(folder), parts["split"])
            stated = (count, card) if count and (not stated or count > stated[0]) else stated
        return stated

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        def subjects(candidate: Candidate) -> Iterator[Found]:
            files = [lab.file(lab.root / path) for path in candidate.paths[:3]]
            columns = next((each for each in map(_with_audio, files) if each is not None), None)
            if columns == []:
                return
            name = recognising.name_of(candidate)
            settings = {"manifest": recognising.setting_of(lab, candidate)}
            if columns is None and _AUDIO.search(recognising.first_bytes(files[0])):
                yield Found(name, settings)
            elif columns is None and "-of-" in candidate.paths[0]:
                yield recognising.Suspect(name, settings)
            elif columns and not columns[1:]:
                yield Found(name, settings)
            else:
                for column in columns or ():
                    named = settings | {"columns": {"audio": column}}
                    yield Found(discovery.subject_name(f"{name}-{column}"), named)

        return recognising.opened(listing, cls.file_names, subjects)

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """A file with a bad row is written again, with the metadata that gives its features."""
        names, kept = output.names(self.shards), {}
        damaged = set(bad.lost_shards())
        for file in self.files:
            name, dropped = names[file.name], bad.lines(file.name)
            if file.name in damaged:
                with contextlib.suppress(pa.ArrowInvalid):
                    dropped = dropped.union(embedded.unreadable_rows(file))
            if file.name not in bad.shards:
                kept[file] = output.refer(name, file.name)
            elif dropped and len(dropped) < sum(map(len, self.rows_of(file, ()))):
                with output.create(name) as stream:
                    copy_table(file, stream, dropped, {})
                kept[file] = name
        if damaged or len(kept) < len(self.shards):
            kept = dict(zip(kept, output.close_up(list(kept.values())), strict=True))
        saved = {file.name: name for file, name in kept.items() if file.suffix == ".arrow"}
        self._write_states(saved, output)
        return {"manifest": output.setting(list(kept.values())), "columns": self.settings.columns}

    def _write_states(self, kept: dict[str, str], output: Output) -> None:
        """`load_from_disk` goes by the list of files in each folder's state.json."""
        folders = {os.path.dirname(source): os.path.dirname(name) for source, name in kept.items()}
        for old, new in folders.items():
            info, state = (os.path.join(old, name) for name in ("dataset_info.json", "state.json"))
            if "://" not in new and self.lab.is_file(info) and self.lab.is_file(state):
                output.link(os.path.join(new, "dataset_info.json"), info)
                names = (os.path.split(name) for name in kept.values())
                files = [{"filename": base} for folder, base in names if folder == new]
                text = json.dumps(
                    {**read_json(self.lab.file(state)), "_data_files": files}, indent=2
                )
                output.write_lines(os.path.join(new, "state.json"), [text.encode()])


def _classes(values: pa.Array, feature: dict[str, Any]) -> pa.Array:
    """`datasets` writes -1 for no label, and refuses a class that has no name."""
    numbers, count = converted(values, "float"), len(feature.get("names") or ()) or np.inf
    past = f"{labels.UNUSABLE}is past the last of its {count} classes"
    named = pc.if_else(pc.less(numbers, count), values.cast(pa.string()), past)
    return pc.if_else(pc.less(numbers, 0), None, named)


def _in_card(card: LabFile, folder: str, split: str) -> int | None:
    """The size of a split, by the YAML at the top of a dataset's README.md."""
    with contextlib.suppress(
        InputError, yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError
    ):
        info = yaml.safe_load(read_text(card, 2**22).split("---")[1])["dataset_info"]
        for config in info if isinstance(info, list) else [info]:
            if config.get("config_name", "default") == ("default" if folder == "data" else folder):
                return int({s["name"]: s["num_examples"] for s in config["splits"]}[split])
    return None


def _required(file: LabFile, stored: Stored, dotted: str) -> pa.Array:
    if (values := stored.leaf(dotted)) is None:
        message = f"has no column {dotted!r}. It has: {listed(stored.schema.names)}."
        raise InputError("missing_column", file.name, message)
    return values


def _require_columns(file: LabFile, schema: pa.Schema, first: pa.Schema) -> None:
    """The loader casts every file to the first one's schema."""
    differing = sorted(set(first.names).symmetric_difference(schema.names)) or [
        f"{field.name} ({field.type}, not {wanted})"
        for field in schema
        if not _may_cast(field.type, wanted := first.field(field.name).type)
    ]
    if differing:
        message = f"differs from the first file in the columns {listed(differing)}, and a loader "
        message += "needs the same in all. Give it a subject of its own, or write it again."
        raise InputError("missing_column", file.name, message)


def _may_cast(kind: pa.DataType, wanted: pa.DataType) -> bool:
    """`datasets` has rules of its own for making lists and structs, so those get the doubt."""
    if kind == wanted or pa.types.is_nested(wanted):
        return True
    try:
        pa.nulls(0, kind).cast(wanted)
    except pa.ArrowException:
        return False
    return True


def _with_audio(file: LabFile) -> list[str] | None:
    """The columns that hold audio, or None if the file is too damaged or too empty to tell.

    Images are stored in the same way, and so are paths that have no bytes.
    """
    with contextlib.suppress(pa.ArrowInvalid), embedded.opened(file) as stored:
        declared, found = embedded.declared(stored.schema, "Audio"), []
        for name in embedded.audio_columns(stored.schema):
            if not sum(group.rows for group in stored.groups):
                return None
            is_named = name == "audio" or name in declared
            cells = embedded.first_cells(file, stored, name)
            if (is_named and cells != []) or any(_AUDIO.search(data[:12]) for data in cells or ()):
                found.append(name)
        return found
    return None


LAYOUT = HuggingFace

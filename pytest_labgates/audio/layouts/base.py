"""What the rest of the family needs from a layout."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, BinaryIO, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.clips import Storage
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.verdict import Depth
from pytest_labgates.audio.layouts import labels, rows
from pytest_labgates.audio.pipeline.job import Job, by_name
from pytest_labgates.audio.settings import PLACING, Settings
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError

STANDARD = {
    "row": "row",
    "tar_path": "shard",
    "tar_offset_data": "offset",
    "tar_nbytes": "nbytes",
    "member": "member",
    "duration_s": "duration",
    "language": "language",
}
"""The names by which a gate asks for columns, and where a table of clips has them."""


class Layout:
    """One way in which a corpus names its clips. An instance is one subject's corpus.

    A subclass gives `entries`, or `read` if it can make whole tables. The other methods are
    optional. An entry point in the group `labgates.audio_layouts` names the class.
    """

    needs: ClassVar[Sequence[str]] = ("manifest",)
    """The settings that name the corpus. A subject gives exactly one of them."""
    takes: ClassVar[Sequence[str]] = ()
    """The other settings of `PLACING` that the layout uses."""
    renames: ClassVar[Sequence[str]] = ()
    """The keys of `columns` that the layout uses."""
    offers: ClassVar[Sequence[str]] = ("row", "tar_path", "member", "duration_s", "language")
    """The columns of `STANDARD` that the layout fills."""
    rank: ClassVar[int] = 0
    """Discovery asks the lower ranks first, and hides the files that they claim from the rest."""
    usual: ClassVar[Mapping[str, Any]] = {}
    """The layout's own values for settings that the subject leaves unset."""
    seeks: ClassVar[bool] = False
    """Whether the loader seeks to a row's bytes, which it cannot do in a compressed shard."""
    has_label_files: ClassVar[bool] = False
    """Whether transcripts have files of their own, which nobody leaves all empty on purpose."""

    storage: Storage = "files"
    shards: Sequence[str] = ()
    """The files that are known to hold the audio before any row is read."""
    pair = staticmethod(by_name)
    """For the storage `members`: finds each row's member in its tar."""

    def __init__(self, lab: Lab, settings: Settings) -> None:
        self.lab = lab
        self.settings = settings

    @property
    def patterns(self) -> list[str]:
        """The paths, globs and ranges that name the corpus."""
        given = next(filter(None, (getattr(self.settings, key) for key in self.needs)))
        return [given] if isinstance(given, str) else list(given)

    @property
    def name(self) -> str:
        """The `where` of a finding about the whole corpus."""
        return self.patterns[0]

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Raise ValueError unless the settings name a corpus of this layout."""
        given = [key for key in settings.given() if key in PLACING and getattr(settings, key)]
        layout = f"`format: {settings.format}`"
        if sum(key in cls.needs for key in given) != 1:
            raise ValueError(f"needs `{cls.needs[0]}` for {layout}. Give it, or set `format`.")
        if unused := [key for key in given if key not in (*cls.needs, *cls.takes)]:
            raise ValueError(f"`{unused[0]}` does not serve {layout}. Remove it, or set `format`.")
        if unused := [key for key in settings.columns if key not in cls.renames]:
            known = ", ".join(cls.renames)
            raise ValueError(f"{layout} has no column `{unused[0]}`. It has: {known}.")

    def job(self, depth: Depth = "headers", complete: bool = True) -> Job:
        """What a worker needs to read this corpus."""
        return Job(
            root=str(self.lab.root),
            objects=self.lab.storage,
            settings=self.settings,
            storage=self.storage,
            depth=depth,
            pair=self.pair,
            extract=self.extract,
            complete=complete,
            unpacks=not self.seeks,
        )

    def entries(self) -> Iterable[Mapping[str, Any]]:
        """One mapping for each row, in order, with any of the keys of `clips.SCHEMA`.

        `shard` is the file that holds the audio, by its name in the lab. `file` and `line` say
        where the row stands. A bad row has a `code` and a `detail`. Any other key is a column for
        the lab's own gates.
        """
        raise NotImplementedError

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        """Tables of clips, in the manifest's order. Each of `wanted` is there, or is an error."""
        own = self.own(wanted)

        def table(index: int, batch: list[Mapping[str, Any]]) -> pa.Table:
            values = {name: [entry.get(name) for entry in batch] for name in own}
            return rows.with_own(clips.from_rows(batch), values, self.name, required=index == 0)

        return self.counted(itertools.starmap(table, enumerate(rows.batched(self.entries()))))

    def counted(self, found: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The tables with their rows numbered, and then the `faults`.

        A table in which a row has several clips has its own numbers, from 0.
        """
        first = 0
        for table in filter(len, found):
            if table["row"].null_count == len(table):
                table = clips.replaced(table, row=pa.arange(first, first + len(table)))
            else:
                table = clips.replaced(table, row=pc.add(table["row"], first))
            yield table
            first = rows.count(table, first)
        if faults := list(self.faults()):
            yield clips.from_rows(faults)

    def faults(self) -> Iterable[rows.Entry]:
        """The faults of whole files, once every row has been read."""
        return ()

    def own(self, wanted: Sequence[str]) -> list[str]:
        """The wanted columns that the layout does not make, and so must find in the corpus."""
        return [name for name in wanted if name not in (*self.offers, labels.ALL)]

    def examples(self, executor: Executor | None) -> Iterator[pa.Table]:
        """As `read`, with a `label` wherever only that tells two examples of one clip apart."""
        return self.read((), executor)

    def stated_rows(self) -> tuple[int, str] | None:
        """How many rows there should be, and what says so."""
        least = self.settings.expect.get("min_rows")
        return (int(least), "`expect.min_rows`") if least else None

    def has_labels(self) -> bool:
        """Whether the subject has `audio.labels`: if any row has a label or a pointer."""
        return False

    def labels(self, executor: Executor | None) -> Iterator[pa.Table]:
        """Tables of clips with the columns of `labels`, and with the faults of labels marked."""
        return self.read([labels.ALL], executor)

    @staticmethod
    def extract(
        stream: BinaryIO, settings: Settings, group: int, offsets: list[int]
    ) -> Iterator[bytes | ClipError]:
        """For the storage `embedded`: the audio of these rows of one group. Runs in a worker."""
        raise NotImplementedError

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterable[Found | Remark]:
        """The corpora of this layout in a lab, each with the setting that names it first.

        `format` is added afterwards, and so is what the clips show.
        """
        return ()

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """Write the corpus without its bad rows, and return the settings that name the copy."""
        message = f"cannot be cleaned: `format: {self.settings.format}` has no writer. "
        raise InputError("bad_format", self.name, message + "`labgates bad-rows` lists the rows.")

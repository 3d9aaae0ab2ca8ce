"""The folder into which a clean corpus is written."""

from __future__ import annotations

import functools
import gzip
import itertools
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

from pytest_labgates.audio import numbering
from pytest_labgates.audio.codes import UNJUDGED, ClipError
from pytest_labgates.audio.storage.session import Session
from pytest_labgates.audio.storage.shard import Shard
from pytest_labgates.audio.storage.tar import Member, walk
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage.urls import is_foreign_url, is_url


class Output:
    """A `source` is a name in the lab, and a `name` is relative to the folder."""

    def __init__(self, lab: Lab, folder: Path, executor: Executor | None = None) -> None:
        self._lab = lab
        self.folder = self.destination = folder
        """Where the files are written, and where they will be once the copy is whole."""
        self.executor = executor
        """For a layout that has to read its rows again."""
        self._is_report = functools.lru_cache(self._holds_report)
        self.written = 0
        self.linked = 0
        self.buckets: set[str] = set()
        """Those to which the copy refers, and which its configuration must therefore name."""

    def location(self, source: str) -> str:
        """The absolute path or URL by which the copy can refer to a file of the lab."""
        if is_url(source):
            self.buckets.add("/".join(source.split("/")[:3]))
        return self._lab.location(source)

    def final(self, name: str) -> str:
        """The absolute path or URL of what `refer` or `create` gave a name."""
        return name if is_url(name) else str(self.destination / name)

    def is_data(self, source: str) -> bool:
        """A configuration or a report that lies among a corpus is no part of it."""
        folders = itertools.accumulate(source.split("/")[:-1], "{}/{}".format)
        return not source.endswith("labgates.yaml") and not any(map(self._is_report, folders))

    def _holds_report(self, folder: str) -> bool:
        with suppress(OSError), (self._lab.root / folder / "report.json").open("rb") as report:
            return b'"labgates.report.' in report.read(256)
        return False

    def locator(self, resolve: Callable[[str], str]) -> Callable[[str], str]:
        """From a path that a manifest stores to its `location`. A foreign URL stays as it is."""

        def locate(stored: str) -> str:
            source = resolve(stored.strip())
            return stored if is_foreign_url(source) else self.location(source)

        return locate

    def names(self, sources: Sequence[str]) -> dict[str, str]:
        """A name for each source: its path below the deepest folder that holds them all."""
        parts = [self._lab.location(source).split("/") for source in sources]
        levels = zip(*(each[:-1] for each in parts), strict=False)
        depth = sum(1 for _ in itertools.takewhile(lambda level: len(set(level)) == 1, levels))
        names = ("/".join(filter(None, each[depth:])) for each in parts)
        return dict(zip(sources, names, strict=True))

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """A new file, zipped if its name ends in `.gz`. It never replaces a file or a link."""
        self.written += 1
        with self._path(name).open("xb") as stream:
            if name.lower().endswith((".gz", ".tgz")):
                with gzip.GzipFile(fileobj=stream, mode="wb", compresslevel=6, mtime=0) as zipped:
                    yield cast("IO[bytes]", zipped)
            else:
                yield stream

    def write_lines(self, name: str, lines: Iterable[bytes]) -> None:
        with self.create(name) as stream:
            stream.writelines(line + b"\n" for line in lines)

    def write_tar(self, name: str, source: str, members: Iterable[Member]) -> None:
        """A tar of these members of `source`, in this order."""
        with (
            self._lab.file(source).open() as stored,
            gzip.open(stored) if source.lower().endswith(".tgz") else stored as original,
            self.create(name) as stream,
            tarfile.open(fileobj=stream, mode="w") as archive,
        ):
            for member in members:
                header = tarfile.TarInfo(member.name)
                header.size = member.size
                original.seek(member.offset)
                archive.addfile(header, original)

    def link(self, name: str, source: str) -> None:
        """Give a file of the lab a name here. An object in a bucket has to be copied."""
        if is_url(source):
            with self._lab.file(source).open() as original, self.create(name) as stream:
                shutil.copyfileobj(original, stream)
        elif not (path := self._path(name)).is_symlink():
            path.symlink_to(self.location(source))
            self.linked += 1

    def refer(self, name: str, source: str) -> str:
        """What a setting should call a shard that needs no change: a link, or its own URL."""
        if is_url(source):
            return self.location(source)
        self.link(name, source)
        return name

    def setting(self, names: Sequence[str]) -> str | list[str]:
        """The value of a setting that names these files, and no others."""
        names = list(map(escape, names))
        if any(map(is_url, names)) or numbering.missing(names):
            return names[0] if len(names) == 1 else list(names)
        return numbering.as_setting(names)

    def close_up(self, names: Sequence[str]) -> list[str]:
        """Number the shards anew where some were lost, so that one range names them all."""
        if any(map(is_url, names)):
            return list(names)
        renamed = numbering.closed_up(names)
        for old, new in renamed.items():
            (self.folder / old).rename(self.folder / new)
        return [renamed.get(name, name) for name in names]

    def _path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def members_of(session: Session, name: str) -> list[Member]:
    """What a copy can keep of a tar: its whole files, up to any damage. An absent one has none."""
    try:
        with Shard(session, name) as shard:
            return walk(shard)[0]
    except ClipError as error:
        if error.code == "io":
            raise InputError("io", name, f"{error.detail}. {UNJUDGED['io']}") from None
        return []

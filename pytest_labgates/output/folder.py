"""The report folder. At no moment does it hold a green report that the run has not earned."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_labgates.core.declaration.schemas import to_json
from pytest_labgates.core.processes import locks
from pytest_labgates.core.results import InputError
from pytest_labgates.output.report import Report

_MARK = ".labgates"
"""An empty file in each artifact folder. Only folders that are known to be ours are removed."""

_UNMARKED = re.compile(r"\w+\.[\w.-]+-[0-9a-f]{12}")
"""The artifact folders of the first release."""


@dataclass(frozen=True)
class ReportFolder:
    path: Path

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out of the folder. Raises InputError if one is in it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locks.opened(self.path.resolve(), os.O_RDONLY) as descriptor:
            try:
                free = locks.try_lock(descriptor)
            except OSError:
                # Some cluster file systems have no locks, and must still take a report.
                free = True
            if not free:
                message = "is in use by another run. Wait for it, or name another report folder."
                raise InputError("report_in_use", str(self.path), message)
            yield

    def begin(self, report: Report) -> None:
        """Remove the last run's files, its verdict first, and stand an incomplete report in."""
        for name in ("report.json", "report.html", "summary.md"):
            (self.path / name).unlink(missing_ok=True)
        for folder in self.path.glob("artifacts/*"):
            if os.path.exists(folder / _MARK) or _UNMARKED.fullmatch(folder.name):
                shutil.rmtree(folder)
        self.path.mkdir(parents=True, exist_ok=True)
        self._replace("report.json", report.to_json())

    def finish(self, report: Report) -> None:
        """Write the pages, then the verdict."""
        from pytest_labgates.output import html, markdown

        verdict = report.to_json()
        try:
            self._replace("report.html", html.page(report))
            self._replace("summary.md", markdown.summary(report))
            self._replace("report.json", verdict)
        except BaseException:
            for name in ("report.html", "summary.md"):
                (self.path / name).unlink(missing_ok=True)
            raise

    def save_artifact(self, result_id: str, name: str, content: object) -> str:
        """Write a table as Parquet and anything else as JSON. Returns the path in the folder.

        An open binary file is a table too large for memory, already written as Parquet.
        """
        is_table = isinstance(content, pa.Table | io.IOBase)
        relative = self._new_artifact(result_id, name + (".parquet" if is_table else ".json"))
        path = self.path / relative
        if isinstance(content, io.IOBase):
            content.seek(0)
            with path.open("wb") as file:
                shutil.copyfileobj(cast("BinaryIO", content), file)
        elif is_table:
            pq.write_table(content, path)
        else:
            path.write_text(to_json(content) + "\n", encoding="utf-8")
        return relative

    def copy_artifact(self, result_id: str, source: Path) -> str:
        """Take over another report's artifact. Returns the path in the folder."""
        relative = self._new_artifact(result_id, source.name)
        shutil.copyfile(source, self.path / relative)
        return relative

    def _new_artifact(self, result_id: str, file_name: str) -> str:
        relative = artifact_path(result_id, file_name)
        folder = (self.path / relative).parent
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARK).touch()
        return relative

    def _replace(self, name: str, text: str) -> None:
        draft = self.path / f".{name}.{os.getpid()}"
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
            draft.replace(self.path / name)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def artifact_path(result_id: str, file_name: str) -> str:
    """Such as `artifacts/audio.decode-train/bad_rows.parquet`: safe, and each result's own."""
    gate, _, subject = result_id.removesuffix("]").partition("[")
    stem, suffix = os.path.splitext(file_name)
    if not re.fullmatch(r"\.[a-z]+", suffix):
        stem, suffix = file_name, ""
    return f"artifacts/{_file_name(f'{gate}-{subject}')}/{_file_name(stem)}{suffix}"


def _file_name(text: str) -> str:
    """`text` if it is safe on every file system, else what is safe of it and a digest of it all.

    Some file systems do not tell capitals from small letters, so a capital earns a digest too.
    """
    safe = re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:80].strip("-.")
    if text and text == safe.lower():
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
    return f"{safe or '_'}--{digest}"

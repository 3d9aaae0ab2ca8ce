"""The report folder. At no moment does it hold a green report that the run has not earned."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_labgates.core import outputs
from pytest_labgates.core.processes import locks
from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import InputError
from pytest_labgates.output.report import FORMAT, Report, Result

VERDICT = "report.json"
_PAGES = {"report.html": "<title>labgates: ", "summary.md": "## labgates: "}
"""Each page, and the text near its start by which it is known as ours."""


@dataclass(frozen=True)
class ReportFolder:
    """`path` is resolved. The folder may hold other files too, which are left alone."""

    path: Path

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out of the folder. Raises InputError if one is in it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locks.opened(self.path, os.O_RDONLY) as descriptor:
            try:
                free = locks.try_lock(descriptor)
            except OSError:
                # Some cluster file systems have no locks, and must still take a report.
                free = True
            if not free:
                message = "is in use by another run. Wait for it, or name another report folder."
                raise InputError("exists", str(self.path), message)
            yield

    def read(self) -> Report:
        return Report.read(LabFile.at(self.path / VERDICT, str(self.path / VERDICT)))

    def own_files(self) -> list[Path]:
        """What an earlier run wrote, its verdict first. Raises InputError on a clash."""
        files = [self.path / VERDICT, *(self.path / name for name in _PAGES)]
        for file in files:
            if file.is_symlink():
                raise outputs.clash(file)
        for name, mark in _PAGES.items():
            outputs.new_file(self.path / name, ours=mark)
        if files[0].exists():
            files += filter(None, map(self.artifact, self._listed_artifacts()))
        return files

    def _listed_artifacts(self) -> list[str]:
        try:
            stored = read_json(LabFile.at(self.path / VERDICT, VERDICT))
            if stored["schema"] == FORMAT:
                return [str(path) for r in stored["results"] for path in r["artifacts"].values()]
        except (InputError, AttributeError, KeyError, TypeError):
            pass
        raise outputs.clash(self.path / VERDICT)

    def artifact(self, relative: str) -> Path | None:
        """The file, if it is there. A report is data, and may not reach outside `artifacts/`."""
        path = self.path / relative.replace("\0", "")
        inside = outputs.resolved(path).is_relative_to(outputs.resolved(self.path / "artifacts"))
        return path if inside and path.is_file() else None

    def passed_over(self) -> list[Path]:
        """What patterns and discovery must not see: the folder, unless it holds others' files."""
        own = self.own_files()
        known = set(own)
        for folder, folders, names in os.walk(self.path):
            links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
            if any(name[0] != "." and Path(folder, name) not in known for name in names + links):
                return own
        return [self.path]

    def begin(self, report: Report) -> None:
        """Remove the last run's files, its verdict first, and stand an incomplete report in."""
        for file in self.own_files():
            file.unlink(missing_ok=True)
            for folder in file.relative_to(self.path).parents[:-1]:
                with contextlib.suppress(OSError):
                    (self.path / folder).rmdir()
        self.path.mkdir(parents=True, exist_ok=True)
        self._replace(VERDICT, report.to_json())

    def adopt(self, result: Result, source: ReportFolder) -> Result:
        """Copy a result's artifacts here. One whose name is taken by another file gets a number."""
        copied = {}
        for name, relative in result.artifacts.items():
            if file := source.artifact(relative):
                target = _free(self.path / artifact_path(result.id, file.name))
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
                copied[name] = target.relative_to(self.path).as_posix()
        return dataclasses.replace(result, artifacts=copied)

    def finish(self, report: Report) -> None:
        """Write the pages, then the verdict."""
        from pytest_labgates.output import html, markdown

        verdict = report.to_json()
        self.own_files()
        try:
            self._replace("report.html", html.page(report))
            self._replace("summary.md", markdown.summary(report))
            self._replace(VERDICT, verdict)
        except BaseException:
            for name in _PAGES:
                (self.path / name).unlink(missing_ok=True)
            raise

    def _replace(self, name: str, text: str) -> None:
        draft = self.path / f".{name}.{os.getpid()}"
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
            draft.replace(self.path / name)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def _free(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name))


def artifact_path(result_id: str, file_name: str) -> str:
    """Such as `artifacts/audio.decode-train/bad_rows.parquet`: safe, and each result's own."""
    gate, _, subject = result_id.removesuffix("]").partition("[")
    stem, suffix = os.path.splitext(file_name)
    if not re.fullmatch(r"\.[a-z]+", suffix):
        stem, suffix = file_name, ""
    return f"artifacts/{safe_name(f'{gate}-{subject}')}/{safe_name(stem)}{suffix}"


def safe_name(text: str) -> str:
    """`text` if it is safe on every file system, else what is safe of it and a digest of it all.

    Some file systems do not tell capitals from small letters, so a capital earns a digest too.
    """
    safe = re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:80].strip("-.")
    if text and text == safe.lower():
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
    return f"{safe or '_'}--{digest}"

"""The report folder. At no moment does it hold a green report that the run has not earned."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_labgates.core.declaration.schemas import to_json
from pytest_labgates.output.report import Report

# Only folders with a name that `artifact_path` could have made are ever removed.
_OWN_ARTIFACTS = re.compile(r"\w+\.[\w.-]+-[0-9a-f]{12}")


@dataclass(frozen=True)
class ReportFolder:
    path: Path

    def begin(self, report: Report) -> None:
        """Remove the last run's files, its verdict first, and stand an incomplete report in."""
        for name in ("report.json", "report.html", "summary.md"):
            (self.path / name).unlink(missing_ok=True)
        for folder in self.path.glob("artifacts/*"):
            if _OWN_ARTIFACTS.fullmatch(folder.name):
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
        """Write a table as Parquet and anything else as JSON. Returns the path in the folder."""
        is_table = isinstance(content, pa.Table)
        relative = artifact_path(result_id, name + (".parquet" if is_table else ".json"))
        path = self.path / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_table:
            pq.write_table(content, path)
        else:
            path.write_text(to_json(content) + "\n", encoding="utf-8")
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
    """A path that is safe whatever a subject is called, and distinct for each result."""
    digest = hashlib.sha256(result_id.encode(errors="backslashreplace")).hexdigest()[:12]
    return f"artifacts/{_slug(result_id)[:80]}-{digest}/{_slug(file_name)}"


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")

"""`python -m tools.generate [FAMILY...]` writes `schemas/` and the manual's settings tables.

Both follow from the declared types. A test fails if a committed file is out of date.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_labgates import families
from pytest_labgates.config import document
from pytest_labgates.core.declaration.generation import schema_of, settings_schema_of
from pytest_labgates.core.waivers import Waiver
from pytest_labgates.output import report

ROOT = Path(__file__).parent.parent


def built_in_families() -> list[str]:
    return [name for name in families.names() if (ROOT / "pytest_labgates" / name).is_dir()]


def shared_files() -> Iterator[tuple[Path, str]]:
    """The files that belong to no one family, with what each should hold."""
    subjects = {name: {"$ref": f"settings/{name}.json"} for name in built_in_families()}
    yield _schema(document.FORMAT, document.with_sections(schema_of(document.Document), subjects))
    yield _schema(report.FORMAT, schema_of(report.StoredReport))
    yield _page("ci", "waiver", schema_of(Waiver))


def family_files(name: str) -> Iterator[tuple[Path, str]]:
    """A family's schemas and its page, with what each should hold."""
    family = families.family(name)
    yield _schema(f"settings/{name}", settings_schema_of(family.settings))
    for gate in family.gates:
        yield _schema(f"evidence/{gate.name}", schema_of(gate.evidence))
    yield _page(name, "settings", schema_of(family.settings))


def _schema(name: str, schema: dict[str, Any]) -> tuple[Path, str]:
    text = json.dumps(schema, indent=2, ensure_ascii=False) + "\n"
    return ROOT / "schemas" / f"{name}.json", text


def _page(name: str, marker: str, schema: dict[str, Any]) -> tuple[Path, str]:
    """The page with a fresh table between `<!-- marker -->` and `<!-- /marker -->`."""
    path = ROOT / "docs" / f"{name}.md"
    start, end = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    parts = re.split(f"{start}.*{end}", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    if len(parts) != 2:
        raise SystemExit(f"{path} needs the lines {start} and {end}, for its table.")
    return path, "\n".join([parts[0] + start, *_table(schema), end + parts[1]])


def _table(schema: dict[str, Any]) -> Iterator[str]:
    yield "| Setting | Default | Meaning |"
    yield "| --- | --- | --- |"
    fields = dict(schema["properties"])
    if "timeout_s" in fields:
        fields["timeout_s"] = fields.pop("timeout_s")  # Inherited, so it would come first.
    for name, field in fields.items():
        default = "required" if name in schema.get("required", ()) else _default(field)
        meaning = field["description"].replace("|", "\\|").removesuffix(".")
        yield f"| `{name}` | {default} | {meaning} |"


def _default(field: dict[str, Any]) -> str:
    default = field.get("default")
    if default in (None, [], {}):
        return ""
    return "`" + json.dumps(default).replace('"', "") + "`"


def main(names: Sequence[str]) -> None:
    files = [] if names else list(shared_files())
    for name in names or built_in_families():
        files += family_files(name)
    for path, text in files:
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])

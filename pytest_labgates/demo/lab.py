"""Write the demo lab: each family's files, and a configuration that names them."""

from __future__ import annotations

import importlib
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pytest_labgates import families
from pytest_labgates.core.outputs import new_folder
from pytest_labgates.demo.section import Section


@dataclass(frozen=True)
class Demo:
    """The subjects left out for want of torch, and each planted fault's result and code."""

    left_out: list[str]
    planted: dict[str, str]


def write_lab(folder: Path, broken: bool = False) -> Demo:
    """Fill a new or empty `folder`. Every gate passes on it, or with `broken` every gate fails."""
    folder = new_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    has_torch = importlib.util.find_spec("torch") is not None
    document: dict[str, Any] = {"version": 1}
    demo = Demo([], {})
    for family in families.names():
        module = f"pytest_labgates.demo.{family}"
        if importlib.util.find_spec(module) is None:
            continue  # A family of another package.
        builder = importlib.import_module(module)
        section: Section = builder.build(folder, broken)
        absent = frozenset() if has_torch else section.need_torch
        document[family] = {n: dict(s) for n, s in section.subjects.items() if n not in absent}
        demo.left_out.extend(f"{family} {name}" for name in sorted(absent))
        gone = tuple(f"[{name}]" for name in absent)
        demo.planted.update(
            {r: code for r, code in section.planted.items() if not r.endswith(gone)}
        )
    text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=100)
    (folder / "labgates.yaml").write_text(text, encoding="utf-8")
    return demo

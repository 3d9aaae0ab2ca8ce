"""The checks as one line of a unit test. Each raises AssertionError unless the result is `pass`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pytest_labgates.atomics.gates.repeatable import check_repeatable
from pytest_labgates.atomics.gates.scatter import check_matmul, check_scatter
from pytest_labgates.core.verdict import Measurement


def assert_repeatable(step: Callable[[], object], **options: Any) -> None:
    """Every run of `step` gives the same bits. The options are those of `check_repeatable`."""
    __tracebackhide__ = True
    _require(check_repeatable(step, **options))


def assert_scatter(index: Any, values: Any, out: Any, **options: Any) -> None:
    """`out` is the scatter of `values`, up to rounding. The options are `check_scatter`'s."""
    __tracebackhide__ = True
    _require(check_scatter(index, values, out, **options))


def assert_matmul(a: Any, b: Any, out: Any, **options: Any) -> None:
    """`out` is `a @ b`, up to rounding. The options are those of `check_matmul`."""
    __tracebackhide__ = True
    _require(check_matmul(a, b, out, **options))


def _require(judged: Measurement[Any]) -> None:
    """A red result raises with its summary, and the first finding of each code and group."""
    __tracebackhide__ = True
    if judged:
        return
    lines: dict[object, str] = {}
    for found in judged.findings:
        line = f"{found.code}: {found.where} {found.message}"
        lines.setdefault((found.code, found.group or found.where), line)
    raise AssertionError("\n".join([f"{judged.status}: {judged.summary}", *lines.values()]))

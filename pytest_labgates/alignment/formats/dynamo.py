"""Where Dynamo's forward-pass metrics keep their fields, and what else they must satisfy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import locate, lookup


@dataclass(frozen=True)
class Shape:
    """The path of the arrival time, the prefix of the metrics, and the path of a trace's mode."""

    time: str
    prefix: str = ""
    mode: str = ""

    def extra_columns(self) -> Iterator[Column]:
        yield Column("version", "int", (self.prefix + "version",), required=False)
        if self.mode:
            yield Column("capture_mode", "text", (self.mode,))

    def checks(self, data: pa.RecordBatch) -> Iterator[tuple[str, str, pa.Array]]:
        """A finding code, an extra column, and the rows in which that column is sound."""
        if self.mode:
            yield "sampled_trace", "capture_mode", pc.equal(data["capture_mode"], "full")
        yield "unknown_version", "version", pc.equal(data["version"].fill_null(1), 1)

    def is_sampled(self, first_row: Mapping[str, Any]) -> bool:
        return bool(self.mode) and lookup(first_row, self.mode) != "full"


RECORDER = Shape("received_at_ns", "metrics.")
TRACE = Shape("event.observed_at_unix_ms", "event.fpm.", mode="event.capture_mode")
FLAT = Shape("received_at_ns")
SHAPES = (RECORDER, TRACE, FLAT, Shape("observed_at_unix_ms"))


def shape_of(first_row: Mapping[str, Any]) -> Shape | None:
    """The shape in which a row has both an arrival time and a `wall_time`."""
    for shape in SHAPES:
        if locate(first_row, shape.time) and locate(first_row, shape.prefix + "wall_time"):
            return shape
    return None

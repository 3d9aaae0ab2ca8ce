"""Give a column the type that a family asked for, whatever type the file stored it in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.core.reading.fields import NUMBER, locate

Kind = Literal["int", "float", "text", "time", "any", "raw"]
TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "time": pa.int64(),
    "any": pa.null(),
    "raw": pa.null(),
}

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?$"
_ENDS_IN_ZONE = r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$"


@dataclass(frozen=True)
class Column:
    """A column to read, under `name`, from the first of `sources` that a file has.

    A source is a header, or a dotted path into nested records, and is `name` by default. An
    optional column that is absent is all null.

    The kind `any` keeps the file's own type, and `raw` also leaves text and bytes untrimmed.
    `float` gives a timedelta in seconds.
    `time` gives nanoseconds since 1970, from timestamps, ISO 8601 text or whole numbers of
    nanoseconds. A time with no zone is taken as UTC.

    `repetitive` text stays a dictionary where the file has one, and its nulls may then be entries
    of that. Spelling out a path for each of ten million rows costs more than reading them.
    """

    name: str
    kind: Kind
    sources: tuple[str, ...] = ()
    required: bool = True
    repetitive: bool = False

    @property
    def candidates(self) -> tuple[str, ...]:
        return self.sources or (self.name,)

    def locate_in(self, record: object) -> tuple[str, ...] | None:
        """The keys that lead to the first of its candidates that `record` has."""
        for name in self.candidates:
            if keys := locate(record, name):
                return keys
        return None


def tidied(values: pa.Array, repetitive: bool = False) -> pa.Array:
    """Text has no surrounding spaces, and blank text is null. Only repetitive text is encoded."""
    if pa.types.is_dictionary(values.type):
        entries = tidied(values.dictionary)
        if repetitive and entries.type == pa.string():
            return pa.DictionaryArray.from_arrays(values.indices, entries, safe=False)
        return entries.take(values.indices)
    if values.type not in (pa.string(), pa.large_string(), pa.string_view(), pa.binary()):
        return values
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return _where(pc.not_equal(text, pa.scalar("", pa.string())), text)


def converted(values: pa.Array, kind: Kind) -> pa.Array:
    """Tidied `values` as `kind`, exactly. A value that is not of that kind becomes null."""
    if kind in ("any", "raw") or values.type == TYPES[kind] or pa.types.is_dictionary(values.type):
        return values
    if pa.types.is_nested(values.type):
        return pa.nulls(len(values), TYPES[kind])
    if pa.types.is_duration(values.type):
        return _seconds(values) if kind == "float" else pa.nulls(len(values), TYPES[kind])
    if kind == "time":
        return _nanoseconds(values)
    if kind == "text":
        return values.cast(pa.string())
    if pa.types.is_floating(values.type):
        floats = values.cast(pa.float64())
        return floats if kind == "float" else _whole(floats)
    if pa.types.is_integer(values.type) and (kind == "float" or values.type != pa.uint64()):
        return values.cast(TYPES[kind], safe=False)
    text = values.cast(pa.string())
    return _floats(text) if kind == "float" else _integers(text)


def _seconds(timedeltas: pa.Array) -> pa.Array:
    ticks = timedeltas.cast(pa.int64()).cast(pa.float64(), safe=False)
    return pc.divide(ticks, _TICKS_PER_SECOND[timedeltas.type.unit])


def _nanoseconds(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.timestamp("ns", values.type.tz)).cast(pa.int64())
    if values.type != pa.string():
        return converted(values, "int")
    times = _where(pc.match_substring_regex(values, _ISO_TIME), values)
    in_utc = pc.replace_substring_regex(times, "(.)$", r"\1Z")
    zoned = pc.if_else(pc.match_substring_regex(times, _ENDS_IN_ZONE), times, in_utc)
    return pc.coalesce(zoned.cast(pa.timestamp("ns", "UTC")).cast(pa.int64()), _integers(values))


def _where(keep: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(keep, values, pa.scalar(None, values.type))


def _floats(text: pa.Array) -> pa.Array:
    return _where(pc.match_substring_regex(text, NUMBER), text).cast(pa.float64())


def _whole(floats: pa.Array) -> pa.Array:
    whole = pc.and_(pc.equal(floats, pc.floor(floats)), pc.less(pc.abs(floats), 2.0**63))
    return _where(whole, floats).cast(pa.int64())


def _integers(text: pa.Array) -> pa.Array:
    """Digits never pass through a float, which would round ids and timestamps above 2**53."""
    digits = pc.struct_field(pc.extract_regex(text, r"^\+?(?P<n>-?[0-9]{1,19})(?:\.0*)?$"), "n")
    wide = digits.cast(pa.decimal128(20, 0))
    fits = pc.less(pc.abs(wide), pa.scalar(2**63, pa.decimal128(20, 0)))
    exact = _where(fits, wide).cast(pa.int64())
    if exact.null_count == text.null_count:
        return exact
    floats = _floats(text)
    return pc.coalesce(exact, _whole(_where(pc.less(pc.abs(floats), 2.0**53), floats)))

"""The four floating-point formats. Numbers of every format are held, exactly, as float64."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Number = TypeVar("Number", float, Floats)
Dtype = Literal["float32", "float16", "bfloat16", "float64"]
Reduce = Literal["sum", "mean", "max", "min"]
IDENTITY = {"sum": 0.0, "mean": 0.0, "max": -np.inf, "min": np.inf}
"""The value that adds nothing to each reduction, and so masks an entry."""


class Format(NamedTuple):
    """`precision` is p, in bits. An atomic add may flush what is below `flushed_below` to zero."""

    precision: int
    largest: float
    smallest: float
    flushed_below: float = 0.0

    @property
    def unit(self) -> float:
        """u: the most that one rounding changes a normal number, as a share of it."""
        return 0.5**self.precision

    @property
    def underflow(self) -> float:
        """η: the most that one rounding changes a number too small to be normal."""
        return max(self.smallest, self.flushed_below)


FORMATS: dict[str, Format] = {
    "bfloat16": Format(8, (2 - 2.0**-7) * 2.0**127, 2.0**-133),
    "float16": Format(11, 65504.0, 2.0**-24),
    "float32": Format(24, (2 - 2.0**-23) * 2.0**127, 2.0**-149, flushed_below=2.0**-126),
    "float64": Format(53, (2 - 2.0**-52) * 2.0**1023, 2.0**-1074),
}


def holds(wide: str, narrow: str) -> bool:
    """Whether every number of the format `narrow` is one of `wide`."""
    outer, inner = FORMATS[wide], FORMATS[narrow]
    return outer.precision >= inner.precision and outer.largest >= inner.largest


def fits(values: NDArray[Any], dtype: str) -> bool:
    """Whether every finite value is a number of `dtype`."""
    return not (np.isfinite(values) & (rounded(values, dtype) != values)).any()


def rounded(values: NDArray[Any], dtype: str, scale: float = 1.0) -> Floats:
    """`values` times `scale` in `dtype`. As in torch, half precision is reached through float32."""
    working: Any = np.float64 if dtype == "float64" else np.float32
    with np.errstate(over="ignore", invalid="ignore"):
        product: NDArray[Any] = values.astype(working) * working(scale)
        if dtype != "bfloat16":
            return product.astype(dtype, copy=False).astype(np.float64)
        bits = product.view(np.uint32)
        nearest_even: NDArray[Any] = (bits + (bits >> 16 & 1) + 0x7FFF) & 0xFFFF0000
        return nearest_even.view(np.float32).astype(np.float64)


def two_sum(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded sum and its rounding error, which together are exactly a + b (Knuth)."""
    total = a + b
    part_of_b = total - a
    return total, (a - (total - part_of_b)) + (b - part_of_b)


def two_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded product and its rounding error (Dekker): exact, unless they underflow."""
    (a, a_exponent), (b, b_exponent) = np.frexp(a), np.frexp(b)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    exponent = a_exponent + b_exponent
    return np.ldexp(product, exponent), np.ldexp(error, exponent)


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Two numbers of 26 bits each that add up to the value (Veltkamp)."""
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high


def finite(value: float | np.floating[Any]) -> float | None:
    """For evidence, which is strict JSON."""
    return float(value) if np.isfinite(value) else None

"""Gates as one line in an ordinary unit test. Each raises AssertionError with its findings."""

from pytest_labgates.atomics.assertions import assert_matmul, assert_repeatable, assert_scatter
from pytest_labgates.tiling.assertion import assert_tiled

__all__ = ["assert_matmul", "assert_repeatable", "assert_scatter", "assert_tiled"]

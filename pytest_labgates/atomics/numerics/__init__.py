"""Exact sums, and bounds on how far rounding can move them. See docs/atomics-method.md."""

"""The formats of result files: one module each, registered through an entry point."""

from pytest_labgates.core.declaration.registry import Registry
from pytest_labgates.repeats.formats.interface import Format

FORMATS: Registry[Format] = Registry("labgates.benchmark_formats", "benchmark format")

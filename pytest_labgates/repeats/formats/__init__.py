"""The formats of result files: one module each, registered through an entry point."""

from pytest_labgates.core.declaration.registry import Registry
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.formats.interface import Format

FORMATS: Registry[Format] = Registry("labgates.benchmark_formats", "benchmark format")

EXPORT_JSON = "For hyperfine, write JSON with --export-json: its CSV has no repeats."


def tool_names() -> str:
    """The formats that are one tool's, listed for a message."""
    return listed((name for name, format in FORMATS.items() if format.names_cells), 30)

"""Find and read the files of a lab: patterns, text, tables and arrays."""

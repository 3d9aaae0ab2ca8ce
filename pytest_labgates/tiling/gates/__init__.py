"""The gates: each module has an evidence type and its measurement."""

"""One module a gate: its evidence type and its measurement."""

"""One module for each gate: its evidence and its measurement."""

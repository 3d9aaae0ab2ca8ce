"""Run a benchmark until its cells are decided."""

"""One module a gate: its evidence and its measurement. `scatter` judges arrays, with no lab."""

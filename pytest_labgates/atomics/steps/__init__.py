"""Follow a simulation over its steps, with no kernel: its sums, and where two runs part."""

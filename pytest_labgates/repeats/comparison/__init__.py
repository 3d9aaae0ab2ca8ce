"""Compare runs: with a baseline, with one another, and over time."""

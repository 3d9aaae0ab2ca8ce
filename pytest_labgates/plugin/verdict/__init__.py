"""From what a gate measured or raised to its result."""

"""The `steps` backend: records carry an iteration id."""

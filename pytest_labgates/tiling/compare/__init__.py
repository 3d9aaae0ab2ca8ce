"""Compare a tiled picture with the one-shot picture."""

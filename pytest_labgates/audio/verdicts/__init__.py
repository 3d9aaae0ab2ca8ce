"""From the verdict on each row to a measurement."""

"""Take rows to the workers, and bring their verdicts back."""

"""From the verdict on each row to findings, evidence and artifacts. All three gates share it."""

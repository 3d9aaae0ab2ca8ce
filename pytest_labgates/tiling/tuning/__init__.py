"""Find the fastest tile size that fits a memory budget and passes the gates."""

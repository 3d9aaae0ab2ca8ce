"""A capture in memory: its records, their faults, and the sessions that they form."""

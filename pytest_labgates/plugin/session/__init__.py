"""The run as a whole: how it starts, what it owes, and the report that it leaves."""

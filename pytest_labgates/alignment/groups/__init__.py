"""Join a capture's records into groups, and work with those."""

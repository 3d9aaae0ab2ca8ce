"""A meeting is a collective, or in a log the end of a step: each of its ranks comes and leaves."""

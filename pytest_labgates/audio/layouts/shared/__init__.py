"""The steps that several layouts have in common."""

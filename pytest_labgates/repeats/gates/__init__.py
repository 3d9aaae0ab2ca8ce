"""One module for each gate."""

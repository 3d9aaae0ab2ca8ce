"""One module for each gate, and what their findings and artifacts share."""

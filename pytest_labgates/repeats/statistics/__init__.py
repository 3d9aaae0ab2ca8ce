"""The statistics of a few repeats. Nothing here reads a file or words a finding."""

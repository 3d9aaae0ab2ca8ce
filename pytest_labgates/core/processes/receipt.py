"""How pytest tells `labgates run` what became of the report: by empty files in a folder."""

VARIABLE = "LABGATES_RECEIPT"
"""The environment variable that names the folder."""

STARTED = "started"
"""The earlier report is gone, or is another run's and must stay."""

GREEN = "green"
"""This run's report is written, and says `pass`."""

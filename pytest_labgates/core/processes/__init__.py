"""Where work runs: child processes, pools, clusters and compiled code."""

"""Run a kernel, and hold its runs, or recorded ones, against the bound."""

"""`python -m pytest_labgates.cli` is the `labgates` command of that interpreter."""

from pytest_labgates.cli import main

raise SystemExit(main())

"""From `labgates.yaml` to the subjects of a run."""

from pytest_labgates.config.configuration import Configuration, Subject, configure
from pytest_labgates.config.document import ConfigError

__all__ = ["ConfigError", "Configuration", "Subject", "configure"]

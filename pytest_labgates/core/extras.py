"""Import the dependencies that only an extra installs."""

from __future__ import annotations

import importlib
from types import ModuleType

from pytest_labgates.core.results import InputError


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise InputError(
            "missing_code",
            module,
            f"is not installed. Run `pip install '.[{extra}]'` in a checkout of pytest-labgates, "
            f"or `pip install {module}`.",
        ) from None

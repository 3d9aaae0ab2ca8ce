"""Named extensions, found through entry points. The built-in ones register in the same way."""

from __future__ import annotations

import functools
from importlib import metadata
from typing import Any, Generic, TypeVar

from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed

Extension = TypeVar("Extension")


class Registry(Generic[Extension]):
    """One entry-point group. An extension is imported when it is first asked for.

    As an annotation, `Annotated[str, registry]`, it lets editors complete the names.
    """

    def __init__(self, group: str, noun: str) -> None:
        self._group = group
        self._noun = noun
        self._loaded: dict[str, Extension] = {}

    @functools.cached_property
    def _entries(self) -> dict[str, metadata.EntryPoint]:
        entries: dict[str, metadata.EntryPoint] = {}
        for entry in metadata.entry_points(group=self._group):
            first = entries.setdefault(entry.name, entry)
            if first.value != entry.value:
                message = (
                    f"names two {self._noun}s, {first.value} and {entry.value}. Uninstall one."
                )
                raise InputError("missing_code", entry.name, message)
        return entries

    def names(self) -> list[str]:
        return sorted(self._entries)

    def check(self, name: str) -> None:
        """Raise ValueError unless `name` is registered."""
        if name not in self._entries:
            known = listed(map(repr, self.names()), most=30)
            raise ValueError(f"{name!r} is no {self._noun}. Use one of: {known}.")

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Extension:
        if name not in self._loaded:
            self.check(name)
            self._loaded[name] = self._load(self._entries[name])
        return self._loaded[name]

    def items(self) -> list[tuple[str, Extension]]:
        """Every extension, by name. This imports them all."""
        return [(name, self[name]) for name in self.names()]

    def _load(self, entry: metadata.EntryPoint) -> Extension:
        try:
            extension: Extension = entry.load()
        except (ImportError, AttributeError) as error:
            message = (
                f"is registered as the {self._noun} {entry.name!r}, but cannot be imported "
                f"({error}). Reinstall or uninstall its package."
            )
            raise InputError("missing_code", entry.value, message) from error
        return extension

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(core_schema), "examples": self.names()}

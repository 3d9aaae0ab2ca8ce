"""The base of every family's settings."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any

from pytest_labgates.core.declaration.rules import Positive, Rules

# Not a docstring under the field, which a subclass's schema would not inherit.
_TIMEOUT = Rules(description="The most seconds that one gate may take on this subject.")


@dataclass(frozen=True, kw_only=True)
class SubjectSettings:
    """Checked when made, by the same schema and rules whether they come from YAML or Python."""

    timeout_s: Annotated[Positive | None, _TIMEOUT] = None

    def __post_init__(self) -> None:
        # Imported here, since a worker process that only unpickles settings needs no validator.
        from pytest_labgates.core.declaration import schemas, validation

        try:
            given = schemas.to_plain(self.given())
        except TypeError as error:
            raise ValueError(f"a setting must be plain data: {error}") from None
        if mistakes := validation.mistakes_in(given, schemas.of_settings(type(self))):
            raise ValueError("\n".join(mistakes))
        for name, value in given.items():
            object.__setattr__(self, name, value)
        self.check()

    def given(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if not _is_default(field, getattr(self, field.name))
        }

    def check(self) -> None:
        """Raise ValueError if settings that are each valid do not fit together."""

    def runs_on(self, device: str) -> bool:
        """Whether a gate that has a twin for each device has one for this device."""
        return True


def _is_default(field: dataclasses.Field[Any], value: object) -> bool:
    default = field.default
    if field.default_factory is not dataclasses.MISSING:
        default = field.default_factory()
    return type(value) is type(default) and value == default

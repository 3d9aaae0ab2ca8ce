"""Ranges and patterns on the fields of settings and evidence, from which schemas are generated.

    min_repeats: Annotated[int, Rules(minimum=2)] = 2
    \"\"\"The fewest repeats that a cell may have.\"\"\"

The docstring under a field is its description, in the schema and in the manual's tables.
"""

from __future__ import annotations

from typing import Annotated, Any


class Rules:
    """JSON Schema keywords for one field, such as `Rules(minimum=0, maximum=1)`."""

    def __init__(self, **keywords: Any) -> None:
        self.keywords = keywords

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> dict[str, Any]:
        schema = handler.resolve_ref_schema(handler(core_schema))
        return {**schema, **self.keywords}


NOT_EMPTY = Rules(minItems=1)
"""For a list that must have an item."""

Text = Annotated[str, Rules(minLength=1)]
Count = Annotated[int, Rules(minimum=0)]
PositiveInt = Annotated[int, Rules(minimum=1)]
NonNegative = Annotated[float, Rules(minimum=0)]
Positive = Annotated[float, Rules(exclusiveMinimum=0)]
Share = Annotated[float, Rules(minimum=0, maximum=1)]

"""Read YAML as plain JSON data, without PyYAML's surprises.

Scalars follow YAML 1.2: `1e-5` is a number, `010` is ten, and `no` and dates are text. Keys are
always text, and a duplicate key is an error.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, ClassVar

import yaml

from pytest_labgates.core.reading.files import LabFile, read_text
from pytest_labgates.core.results import InputError

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 200_000

Keys = tuple[str, ...]
"""The keys that lead to a value."""

_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(_[0-9]+)*",
    "float": r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|(?i:[-+]?\.inf|\.nan)",
    "merge": r"<<",
}


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml parses. Python builds the tree, since deep nesting would overflow the C stack."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + name, re.compile(rf"(?:{form})\Z")) for name, form in _SCALARS.items()]
    }
    yaml_constructors: ClassVar[dict[Any, Any]] = {
        None: yaml.SafeLoader.construct_undefined,
        _TAG + "null": yaml.SafeLoader.construct_yaml_null,
        _TAG + "bool": yaml.SafeLoader.construct_yaml_bool,
        _TAG + "float": yaml.SafeLoader.construct_yaml_float,
        _TAG + "str": yaml.SafeLoader.construct_yaml_str,
        _TAG + "seq": yaml.SafeLoader.construct_yaml_seq,
        _TAG + "map": yaml.SafeLoader.construct_yaml_map,
        _TAG + "empty": lambda loader, node: {},
        _TAG + "int": lambda loader, node: int(loader.construct_scalar(node)),
    }

    def __init__(self, file: LabFile, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self._file, self._nodes = file, 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._nodes += 1
        if self._nodes > 2 * MAX_VALUES:  # Keys are nodes too.
            raise _too_large(self._file)
        return super().compose_node(parent, index)


def read_yaml(file: LabFile, blank_is_empty: Callable[[Keys], bool] = lambda keys: False) -> Any:
    """The one document in `file`. A blank value is null, or where asked an empty mapping."""
    text = read_text(file, MAX_BYTES)
    try:
        loader = _Loader(file, text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(file, root, blank_is_empty)
        return loader.construct_document(root)
    except RecursionError:
        raise _too_large(file) from None
    except yaml.MarkedYAMLError as error:
        where = file.line(error.problem_mark.line + 1) if error.problem_mark else file.name
        reason = ", ".join(filter(None, [error.context, error.problem]))
    except (yaml.YAMLError, ValueError, KeyError) as error:
        where, reason = file.name, str(error).partition("\n")[0]
    remedy = "Indent with spaces, and quote text that has : * or {."
    if "\xa0" in text:
        remedy = f"Replace its no-break spaces, which look like spaces. {remedy}"
    raise InputError("bad_format", where, f"is not valid YAML ({reason}). {remedy}")


def _check(file: LabFile, root: yaml.Node, blank_is_empty: Callable[[Keys], bool]) -> None:
    """Walk the document with its aliases expanded, stopping as soon as it passes a limit."""
    stack: list[tuple[yaml.Node, Keys]] = [(root, ())]
    seen = 1
    while stack:
        node, keys = stack.pop()
        children = []
        if isinstance(node, yaml.SequenceNode):
            children = [(item, (*keys, "")) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            _check_keys(file, node)
            children = [(value, (*keys, key.value)) for key, value in node.value]
        elif (node.tag, node.value) == (_TAG + "null", "") and blank_is_empty(keys):
            node.tag = _TAG + "empty"
        seen += len(children)
        if len(keys) >= MAX_DEPTH or seen > MAX_VALUES:
            raise _too_large(file)
        stack += children


def _check_keys(file: LabFile, mapping: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise InputError("bad_format", file.line(line), "has a key that is not text. Quote it.")
        if key.value in lines:
            raise InputError(
                "bad_format",
                file.line(line),
                f"repeats the key {key.value!r} of line {lines[key.value]}. Remove or rename one.",
            )
        lines[key.value] = line
        if key.tag != _TAG + "merge":
            key.tag = _TAG + "str"


def _too_large(file: LabFile) -> InputError:
    return InputError(
        "too_large",
        file.name,
        f"nests deeper than {MAX_DEPTH} levels, or has over {MAX_VALUES:,} values once its aliases "
        "are expanded. Simplify it.",
    )

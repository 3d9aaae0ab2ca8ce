"""Schemas, the manual's tables and the checks on settings all follow from the declared types."""

import json
from pathlib import Path

import numpy as np
import pytest
from jsonschema import Draft202012Validator

from pytest_labgates import audio, families, repeats
from pytest_labgates.cli import main
from pytest_labgates.core.declaration import schemas
from tools import generate


def generated():
    yield from generate.shared_files()
    for name in generate.built_in_families():
        yield from generate.family_files(name)


def test_the_committed_schemas_and_tables_are_up_to_date():
    files = dict(generated())
    stale = [path.name for path, text in files.items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "Run `make schemas`."
    assert set(generate.ROOT.glob("schemas/*/*.json")) <= set(files)


@pytest.mark.parametrize(
    ("settings", "keys", "message"),
    [
        (audio.Settings, {"manifest": "m", "min_success": -3}, "min_success: -3 is less than"),
        (audio.Settings, {"manifest": "m", "scan": "chksums"}, "scan must be 'headers' or"),
        (audio.Settings, {"manifest": "m", "min_success": np.nan}, "must be a finite number"),
        (audio.Settings, {"manifest": object()}, "must be plain data"),
        (audio.Settings, {"manifest": "m", "timeout_s": 0}, "timeout_s: 0 is less than"),
        (repeats.Settings, {"files": "f", "metrics": ["ms"], "min_repeats": 1}, "min_repeats: 1"),
        (repeats.Settings, {"files": "f", "metrics": "ms"}, "metrics must be a list"),
    ],
)
def test_settings_made_in_python_are_checked(settings, keys, message):
    with pytest.raises(ValueError, match=message):
        settings(**keys)


def test_settings_made_in_python_take_paths_tuples_and_numpy_numbers():
    settings = repeats.Settings(files=Path("a/b.json"), metrics=("ms",), min_repeats=np.float32(3))
    assert settings == repeats.Settings(files="a/b.json", metrics=["ms"], min_repeats=3)
    assert type(settings.min_repeats) is int


def test_the_printed_schema_is_one_file_that_explains_every_setting(capsys):
    assert main(["schema"]) == 0
    text = capsys.readouterr().out
    assert '"$ref"' not in text
    schema = json.loads(text)
    Draft202012Validator.check_schema(schema)
    for name in families.names():
        settings = schema["properties"][name]["additionalProperties"]["else"]["properties"]
        assert all(setting["description"] for setting in settings.values())
    is_valid = Draft202012Validator(schema).is_valid
    assert is_valid({"version": 1, "audio": {"a": {"manifest": "m"}}})
    assert not is_valid({"version": 1, "audio": {"a": {"manifest": "m", "scan": "all"}}})


def test_init_names_a_schema_that_an_editor_can_open(lab, capsys):
    (lab / "bench.json").write_text('{"results": [{"command": "true", "times": [1.0, 1.1]}]}')
    assert main(["init", str(lab)]) == 0
    first_line = capsys.readouterr().out.splitlines()[0]
    path = schemas.path_of("labgates.config.v1")
    assert first_line == f"# yaml-language-server: $schema={path.as_uri()}"
    assert path.is_file()


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out.startswith("labgates 0.")

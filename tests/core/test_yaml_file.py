import pytest

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.yaml_file import read_yaml
from pytest_labgates.core.results import InputError


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.yaml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_yaml(LabFile.at(tmp_path / "a.yaml", "a.yaml"))

    return read


def test_scalars_mean_what_they_look_like(read):
    text = "\ufeffa: [1e-5, 010, 10_000, no, true, 2030-01-31, 1:30, ~]\r\n2024: é\r\n"
    assert read(text) == {
        "a": [1e-5, 10, 10000, "no", True, "2030-01-31", "1:30", None],
        "2024": "é",
    }


def test_overriding_a_merged_key_is_no_duplicate(read):
    assert read("a: &a {x: 1, y: 2}\nb: {<<: *a, x: 3}")["b"] == {"x": 3, "y": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3", "a.yaml:3: repeats the key 'a' of line 1"),
        ("a:\n  b: 1\n c: 2", "a.yaml:3: is not valid YAML"),
        ("a: {t}/x.json", "quote text"),
        ("a: !!python/object/apply:os.getcwd []", "is not valid YAML"),
        ("a: !!binary aGk=", "is not valid YAML"),
        ("a: &a [*a]", "nests deeper"),
        ("a:\xa01\nb: 2", "no-break spaces"),
        ("a:\n\tb: 2", "a.yaml:2: .*Indent with spaces"),
        ("a: \0", "is not valid YAML"),
        ("a: 1".encode("utf-16"), "UTF-16"),
    ],
)
def test_mistakes_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)

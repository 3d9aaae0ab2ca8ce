import gzip
import io
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_labgates.core.reading.arrays import read_npy
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError


def saved(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


def read(folder, content, name="a.npy"):
    (folder / name).write_bytes(content)
    return read_npy(LabFile.at(folder / name, name))


WHOLE = saved(np.arange(6.0).reshape(2, 3))


@pytest.mark.parametrize(
    "array",
    [np.arange(6, dtype=">i4"), np.ones((2, 3), "f2", order="F"), np.empty((0, 3)), np.array(2.5)],
)
def test_an_array_comes_back_as_saved_and_read_only(tmp_path, array):
    found = read(tmp_path, saved(array))
    np.testing.assert_array_equal(found, array, strict=True)
    assert not found.flags.writeable


def test_the_file_is_mapped_rather_than_loaded(tmp_path):
    assert isinstance(read(tmp_path, WHOLE).base, np.memmap)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"", id="empty"),
        pytest.param(WHOLE[:40], id="cut in the header"),
        pytest.param(WHOLE[:-1], id="cut in the data"),
        pytest.param(WHOLE * 2, id="two arrays"),
        pytest.param(gzip.compress(WHOLE), id="gzip"),
        pytest.param(saved(np.arange(3), np.savez), id="npz"),
        pytest.param(saved(np.array([{}], object)), id="objects"),
        pytest.param(pickle.dumps(np.arange(3)), id="pickle"),
    ],
)
def test_anything_else_is_refused_by_name(tmp_path, content):
    with pytest.raises(InputError, match=r"^a\.npy: .*save") as refusal:
        read(tmp_path, content)
    assert refusal.value.finding.code == "bad_format"


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(st.integers(0, 127), st.integers(0, 255))
def test_a_damaged_header_gives_the_whole_data_or_a_message(tmp_path_factory, position, byte):
    content = WHOLE[:position] + bytes([byte]) + WHOLE[position + 1 :]
    try:
        outcome = read(tmp_path_factory.mktemp("npy"), content).nbytes
    except InputError as error:
        outcome = error.finding.code
    assert outcome in (48, "bad_format")

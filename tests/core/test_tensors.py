"""Tensors are read as torch and safetensors wrote them."""

import gzip
import re

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.torch import save, save_file

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.tensors import read_tensor
from pytest_labgates.core.results import InputError

ONES = torch.ones(3)


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "int64", "float16", "bfloat16", "float32", "float64"]
)
def test_every_type_and_shape_keeps_its_values(lab, dtype, shape):
    saved = (torch.rand(shape, generator=torch.manual_seed(0)) * 99).to(getattr(torch, dtype))
    save_file({"a": ONES, "values": saved, "z": ONES.half()}, lab / "t.safetensors", {"by": "é"})
    tensor = read_tensor(Lab(lab).file("t.safetensors"), "values")
    assert (tensor.dtype, tensor.name, tensor.values.shape) == (dtype, "values", shape)
    assert tensor.values.tolist() == saved.tolist()


def test_a_files_only_array_needs_no_name(lab):
    save_file({"anything": ONES, "an_empty_mark": torch.tensor([])}, lab / "T.SafeTensors")
    np.save(lab / "t.npy", ONES.numpy())
    for name in ("T.SafeTensors", "t.npy"):
        values = read_tensor(Lab(lab).file(name), "index").values
        assert (values.tolist(), values.flags.writeable) == ([1, 1, 1], False)


@pytest.mark.parametrize(
    ("name", "content", "match"),
    [
        ("t.safetensors", save({"a": ONES, "b": ONES + 1}), r"\[a, b\].*'index'"),
        ("t.safetensors", save({"a": ONES})[:-1], "not a whole"),
        ("t.safetensors", b"", "not a whole"),
        ("t.safetensors", save({"a": ONES.to(torch.float8_e5m2)}), "F8_E5M2"),
        ("t.h5", b"\x89HDF", "It reads: .npy, .safetensors"),
        ("t.npy.gz", gzip.compress(b""), "It reads: .npy, .safetensors"),
    ],
    ids=["unnamed", "cut", "empty", "8 bits", "hdf5", "zipped"],
)
def test_what_cannot_be_read_is_refused(lab, name, content, match):
    (lab / name).write_bytes(content)
    with pytest.raises(InputError, match=match):
        read_tensor(Lab(lab).file(name), "index")


def test_the_advice_for_a_pickle_never_loads_it(lab):
    (lab / "a.pt").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match="pickle") as refusal:
        read_tensor(Lab(lab).file("a.pt"), "values")
    assert "torch.load" not in str(refusal.value)
    (line,) = re.findall("`(.*)`", str(refusal.value))
    path = lab / "a.safetensors"
    eval(line, {"safetensors": safetensors, "tensor": torch.ones(2), "path": path})
    assert read_tensor(Lab(lab).file(path), "values").values.tolist() == [1, 1]

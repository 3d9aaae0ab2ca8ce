"""Read NumPy's `.npy` files: mapped rather than loaded, and never unpickled."""

from __future__ import annotations

from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.formats import named_by, unread_format
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, counted

NPY_ERRORS = (ValueError, TypeError, OverflowError, SyntaxError, RecursionError, TokenError)
"""What damage raises. NumPy reads the header as a Python literal, with Python's own parser."""


def read_npy(file: LabFile) -> NDArray[Any]:
    """The one array in `file`, read-only, in the dtype and byte order in which it was saved."""
    with file.open() as stream:
        head = stream.read(32)
        if not b"\x93NUMPY".startswith(head[:6]):
            advice = "Save the array with numpy.save."
            raise unread_format(file.name, ["NumPy's .npy"], seen=named_by(head), advice=advice)
        try:
            array = np.lib.format.open_memmap(file.local_path, mode="r")
        except NPY_ERRORS as error:
            raise InputError(
                "bad_format",
                file.name,
                f"is not a whole .npy file of plain values ({clipped(str(error), 100)}). "
                "It must be written by numpy.save: whole, not zipped, and not of objects.",
            ) from None
    if extra := file.size - array.offset - array.nbytes:
        raise InputError(
            "bad_format",
            file.name,
            f"has {counted(extra, 'byte')} after its array (several saved to one file?). "
            "Stack them, and save them as one array.",
        )
    return np.asarray(array)

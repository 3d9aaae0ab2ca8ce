import gc

import numpy as np
import pytest

from pytest_labgates.atomics import Settings, open_graph
from pytest_labgates.core.lab import Lab


@pytest.fixture
def small_heap():
    """Each check of a step looks through every object for generators. Hide the suite's own."""
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gc, "unfreeze", lambda: None)
        yield patch
    gc.unfreeze()


@pytest.fixture
def opened(lab):
    """Open a subject. A setting that is an array or the text of a table becomes a file."""

    def opened(**keys):
        for key, value in keys.items():
            if isinstance(value, np.ndarray):
                np.save(lab / f"{key}.npy", value)
                keys[key] = f"{key}.npy"
            elif isinstance(value, str) and "\n" in value:
                keys[key] = f"{key}.yaml" if key == "model" else f"{key}.csv"
                (lab / keys[key]).write_bytes(value.encode())
        return open_graph(Lab(lab), Settings(**keys))

    return opened


@pytest.fixture
def csr(lab):
    """Write a CSR folder, by default of three neurons that all reach neuron 2."""

    def csr(indptr=(0, 2, 3, 4), indices=(1, 2, 2, 2), weights=(5, 1, 2, 7), folder="csr"):
        (lab / folder).mkdir(parents=True, exist_ok=True)
        for name, values in {"indptr": indptr, "indices": indices, "weights": weights}.items():
            np.save(lab / folder / f"csr-{name}.npy", np.array(values))
        return folder

    return csr

"""Call a function in a process in which none of the lab's code has run.

Importing torch takes seconds, so each such process is forked from one that has imported the
libraries, and that never imports anything of the lab's.
"""

from __future__ import annotations

import functools
import importlib
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from pytest_labgates.core.processes.sandbox import Sandbox
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.runtime.decoder import Decoder

Result = TypeVar("Result")


def in_new_process(decoder: Decoder, function: Callable[[], Result]) -> Result:
    """`function` and its result must pickle, and hold no class of the lab's."""
    backend = decoder.backend
    libraries = ["torch"] if backend.uses_torch else []
    if not backend.on_card:  # Importing diffusers looks for a card.
        modules = (base.__module__ for base in type(decoder.model).__mro__)
        libraries += [name for name in modules if name.startswith("diffusers.")]
    prepared = functools.partial(_call, function, os.getcwd(), dict(os.environ))
    result: Result = _template(backend.device).call(_forked, prepared, libraries, sys.path)
    return result


@functools.cache
def _template(device: str) -> Sandbox:
    """One for each device, since a library that looks for a card spoils CUDA in a later fork."""
    return Sandbox()


def _forked(function: Callable[[], Result], libraries: Sequence[str], path: list[str]) -> Result:
    sys.path[:] = path
    for library in libraries:
        importlib.import_module(library)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function).result()


def _call(function: Callable[[], Result], folder: str, environment: dict[str, str]) -> Result:
    os.chdir(folder)
    os.environ.update(environment)
    try:
        return function()
    except InputError:
        raise
    except BaseException as error:  # Its class may be the lab's.
        raise RuntimeError("".join(traceback.format_exception(error))) from None

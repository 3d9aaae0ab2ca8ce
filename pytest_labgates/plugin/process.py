"""The child process in which gates run. Light to import, so that it can start early."""

from __future__ import annotations

import os
from collections.abc import Mapping

from pytest_labgates.core.processes.sandbox import Sandbox

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""Uncapped, the thread pools of xdist workers fight, and results depend on `-n`."""
_RELEASE_S = 30.0
"""How long a killed child may take to give back its memory, a card's included."""


class GateProcess:
    """Serves gate after gate, for as long as a new one would start in the same surroundings."""

    def __init__(self) -> None:
        self._sandbox = Sandbox()
        self._started_in: object = None

    def started(self, variables: Mapping[str, str]) -> Sandbox:
        """The child, with pytest's current folder and environment. It may still be importing."""
        environment = {"OMP_WAIT_POLICY": "passive", **os.environ, **_ONE_THREAD, **variables}
        environment.pop("PYTEST_CURRENT_TEST", None)
        environment.pop("PYTHONOPTIMIZE", None)  # It would switch the lab's assertions off.
        if self._started_in != (os.getcwd(), environment):
            self.finish()
            self._sandbox, self._started_in = Sandbox(environment), (os.getcwd(), environment)
        self._sandbox.start(importing="pytest_labgates.plugin.child")
        return self._sandbox

    def finish(self) -> None:
        self._sandbox.finish()
        self._started_in = None

    def kill(self) -> None:
        self._sandbox.close(_RELEASE_S)
        self._started_in = None

"""`python supervisor.py SECONDS PROGRAM ARGUMENT...`: time one run, and leave nothing of it.

It runs in a session of its own, so it outlives a gate that is killed. That closes its standard
input, which ends the run too. The program's output goes to standard error, and the outcome to
standard output. It imports little, since it starts once for each repeat.
"""

import ctypes
import os
import select
import signal
import sys
import threading
import time

_PR_SET_CHILD_SUBREAPER = 36


def main(limit: float, words: list[str]) -> str:
    if sys.platform == "linux":
        # A daemon whose parent ends then becomes our child, and so can be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    ignored = [signal.SIGPIPE, signal.SIGXFSZ]
    stopped = threading.Event()
    start = time.perf_counter()
    try:
        pid = os.posix_spawnp(
            words[0], words, os.environ, file_actions=streams, setpgroup=0, setsigdef=ignored
        )
    except OSError as error:
        return f"could not start ({error.strerror})"

    def stop() -> None:
        select.select([sys.stdin], [], [], limit)
        stopped.set()
        _kill(pid)

    threading.Thread(target=stop, daemon=True).start()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    seconds = time.perf_counter() - start
    _kill(-pid)
    _end_orphans()
    if stopped.is_set():
        return f"was stopped after {limit:g} s"
    if code:
        return f"ended with exit code {code}" if code > 0 else f"was killed by signal {-code}"
    return repr(seconds)


def _kill(pid: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass


def _end_orphans() -> None:
    """Each one that ends hands its own children to us, until none is left."""
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        for name in filter(str.isdecimal, os.listdir("/proc")):
            try:
                os.waitid(os.P_PID, int(name), os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                continue  # It is not ours.
            _kill(int(name))
        time.sleep(0.001)


if __name__ == "__main__":
    print(main(float(sys.argv[1]), sys.argv[2:]))

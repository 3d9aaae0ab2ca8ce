"""On PYTHONPATH, this makes worker processes misbehave on clips that ask for it.

A clip that holds `<<stage:action:times:path>>` triggers `action` the first `times` that it is
read or decoded. The file at `path` counts every attempt.
"""

import ctypes
import errno
import os
import re
import sys
import time

MARK = re.compile(rb"<<(\w+):(\w+):(\d+):([^>]+)>>")


def misbehave(stage, data):
    if not (mark := MARK.search(data)) or mark[1] != stage:
        return
    with open(mark[4], "a") as attempts:
        print(os.getpid(), file=attempts)
    with open(mark[4]) as attempts:
        if len(attempts.readlines()) > int(mark[3]):
            return
    action = mark[2].decode()
    if action == "crash":
        ctypes.string_at(0)
    elif action == "hang":
        time.sleep(600)
    elif action == "kill":
        os.kill(os.getpid(), 9)
    else:
        raise OSError(getattr(errno, action), os.strerror(getattr(errno, action)))


def install():
    from pytest_labgates.audio.containers import waveform

    real_read, real_decode = os.pread, waveform.decode

    def read(*arguments):
        data = real_read(*arguments)
        misbehave(b"read", data)
        return data

    def decode(data, *arguments):
        misbehave(b"decode", data)
        return real_decode(data, *arguments)

    os.pread, waveform.decode = read, decode


if "child._serve()" in " ".join(sys.orig_argv):
    install()

"""A benchmark format from another package: a line `NAME NANOSECONDS` for each repeat."""

from pytest_labgates import InputError
from pytest_labgates.repeats import Benchmark, Format, Recognised, Record

MARK = b"# tiny timings"


def read(file, settings):
    records = {}
    with file.open() as stream:
        for number, line in enumerate(stream, 1):
            if line.startswith(b"#"):
                continue
            name, _, time = line.decode().partition(" ")
            if not time:
                raise InputError("bad_format", file.line(number), "has no time. Write NAME TIME.")
            records.setdefault(name, []).append(Record(file.line(number), {"ns": time}))
    return [Benchmark(name, own) for name, own in records.items()]


def recognise(head):
    return Recognised() if head.data.startswith(MARK) else None


FORMAT = Format(read=read, metric="ns", suffixes=[".tiny"], recognise=recognise)

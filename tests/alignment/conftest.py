import pyarrow.parquet as pq
import pytest

from pytest_labgates.alignment import Settings, open_capture
from pytest_labgates.core.lab import Lab
from pytest_labgates.demo.alignment_training import write_logs
from tests.alignment.helpers import LOG_COLUMNS


@pytest.fixture
def opened(lab):
    """Open a table of flat rows, or with a pattern the lab's files, as a capture."""

    def opened(capture, backend="vllm", ranks=None, guessed=(), **keys):
        if not isinstance(capture, str | list):
            ranks = ranks or len(capture["dp_rank"].unique())
            pq.write_table(capture, lab / "capture.parquet")
            capture = "capture.parquet"
        settings = Settings(capture=capture, backend=backend, ranks=ranks or 2, **keys)
        capture = open_capture(Lab(lab, guessed=frozenset(guessed)), settings)
        capture.read()
        return capture

    return opened


@pytest.fixture
def traced(lab, opened):
    """Open a simulated GPU job as traces."""

    def traced(job, **keys):
        job.save(lab)
        return opened("*.json", None, len(job.ranks), **keys)

    return traced


@pytest.fixture
def logged(lab, opened):
    """Open a simulated job as per-rank logs. `edit` may change rank 1's rows, or `rank`'s."""

    def logged(job, edit=None, rank=1, columns=LOG_COLUMNS, **keys):
        write_logs(job, lab)
        if edit:
            header, *rows = (lab / f"rank{rank}.csv").read_text().splitlines()
            rows = edit([row.split(",") for row in rows])
            lines = [header, *(",".join(map(str, row)) for row in rows)]
            (lab / f"rank{rank}.csv").write_text("\n".join(lines) + "\n")
        return opened("rank{rank}.csv", None, job.end.shape[1], columns=columns, **keys)

    return logged

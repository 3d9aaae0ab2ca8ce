import tempfile

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_labgates.output.folder import ReportFolder, artifact_path
from pytest_labgates.output.report import Report


def test_an_artifact_has_a_name_that_can_be_typed():
    path = artifact_path("audio.decode[train-2]", "bad_rows.parquet")
    assert path == "artifacts/audio.decode-train-2/bad_rows.parquet"


def test_names_stay_apart_even_where_capitals_do_not_count():
    names = ["a-b", "a b", "a/b", "a--b", "A-b", "a-b.", "a-b-", "é", "è", "", "x" * 99, "x" * 98]
    paths = {artifact_path(f"a.b[{one}]", f"{other}.json") for one in names for other in names}
    assert len({path.lower() for path in paths}) == len(names) ** 2


def test_a_new_run_clears_its_own_artifacts_and_no_others(tmp_path):
    folder = ReportFolder(tmp_path)
    folder.save_artifact("audio.decode[train]", "log", {})
    released, theirs = "audio.decode-train-0123456789ab", "audio.decode-by-hand"
    for name in (released, theirs):
        (tmp_path / "artifacts" / name).mkdir()
    folder.begin(Report({}))
    assert [path.name for path in (tmp_path / "artifacts").iterdir()] == [theirs]


def test_an_open_file_is_kept_as_the_table_that_it_holds(tmp_path):
    table = pa.table({"row": [1, 2]})
    with tempfile.TemporaryFile() as file:
        pq.write_table(table, file)
        saved = ReportFolder(tmp_path).save_artifact("audio.decode[a]", "bad_rows", file)
    assert (saved.endswith(".parquet"), pq.read_table(tmp_path / saved)) == (True, table)

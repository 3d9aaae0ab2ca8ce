"""Seeded ways to spoil one row, member, sidecar, clip or shard of a corpus."""

import gzip
import io
import re
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

HTML = b"<html>403 Forbidden</html>"
ACTIONS = ("drop", "duplicate", "reorder", "rename", "cut", "replace")


def _spoiled(items, at, action, rename, change):
    """`items` with one of them spoiled. `change` puts new bytes in an item."""
    items = list(items)
    if action == "drop":
        del items[at]
    elif action == "duplicate":
        items.insert(at, items[at])
    elif action == "reorder":
        items.insert(0 if at >= len(items) / 2 else len(items), items.pop(at))
    elif action == "rename":
        items[at] = rename(items[at])
    else:
        items[at] = change(items[at], _half if action == "cut" else lambda data: HTML)
    return items


def _half(data):
    return data[: len(data) // 2]


def _renamed(text):
    return re.sub(rb"u([0-9])", rb"x\1", text)


def line(path, action, random):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rb") as file:
        lines = file.read().splitlines()
    at = random.randrange(len(lines))
    lines = _spoiled(lines, at, action, _renamed, lambda text, edit: edit(text))
    with opener(path, "wb") as file:
        file.write(b"\n".join(lines) + b"\n")


def member(suffix, path, action, random):
    with tarfile.open(path) as archive:
        members = [(each.name, archive.extractfile(each).read()) for each in archive]
    at = random.choice([at for at, (name, _) in enumerate(members) if name.endswith(suffix)])
    members = _spoiled(
        members,
        at,
        action,
        lambda item: (_renamed(item[0].encode()).decode(), item[1]),
        lambda item, edit: (item[0], edit(item[1])),
    )
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))


def parquet_row(path, action, random):
    table = pq.read_table(path)
    rows = _spoiled(
        table.to_pylist(),
        random.randrange(len(table)),
        action,
        lambda row: row | {"audio": row["audio"] | {"path": "other.flac"}},
        lambda row, edit: row | {"audio": row["audio"] | {"bytes": edit(row["audio"]["bytes"])}},
    )
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path, row_group_size=2)


def transcript(path, action, random):
    """Empty one, wherever the file keeps it. The action only varies the seed."""
    name = b"u%d" % random.randrange(3)
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        rows = [
            row | {"text": None} if row["text"] == name.decode() else row
            for row in table.to_pylist()
        ]
        return pq.write_table(pa.Table.from_pylist(rows, table.schema), path)
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rb") as file:
        data = file.read()
    data = data.replace(b'"text": "%s"' % name, b'"text": ""  ')
    with opener(path, "wb") as file:
        file.write(re.sub(rb"(?m)^(%s) u[0-9]$" % name, rb"\1", data))
    return None


def whole_file(path, action, random):
    """To duplicate is to append the file to itself, as a download does that starts again."""
    data = path.read_bytes()
    if action == "drop":
        path.unlink()
    elif action == "duplicate":
        path.write_bytes(data + data)
    elif action == "reorder":
        siblings = sorted(path.parent.glob(re.sub("[0-9]", "?", path.name)))
        other = siblings[siblings.index(path) - 1]
        path.write_bytes(other.read_bytes())
        other.write_bytes(data)
    elif action == "rename":
        path.rename(path.parent.parent / f"{path.name}.old")
    else:
        path.write_bytes(data[: random.randrange(len(data) * 3 // 4)] if action == "cut" else HTML)

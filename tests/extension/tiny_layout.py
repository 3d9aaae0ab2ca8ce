"""An audio layout from another package: a `.playlist` has the path of one clip on each line."""

import os

from pytest_labgates import audio
from pytest_labgates.core.discovery import Found


class Playlist(audio.Layout):
    def entries(self):
        file = self.lab.file(self.settings.manifest)
        with file.open() as stream:
            for number, line in enumerate(stream, 1):
                clip = self.lab.stored_path(line.decode().strip(), file.path.parent)
                yield {"file": file.name, "line": number, "shard": self.lab.name(clip)}

    @classmethod
    def discover(cls, lab, listing):
        for folder, names in listing.items():
            for name in names:
                if name.endswith(".playlist"):
                    subject = name.removesuffix(".playlist")
                    yield Found(subject, {"manifest": os.path.join(folder, name)})

    def clean(self, bad, output):
        dropped = bad.lines(self.lab.name(self.settings.manifest))
        kept = (entry["shard"] for entry in self.entries() if entry["line"] not in dropped)
        output.write_lines("clean.playlist", (output.location(clip).encode() for clip in kept))
        return {"manifest": "clean.playlist"}


LAYOUT = Playlist

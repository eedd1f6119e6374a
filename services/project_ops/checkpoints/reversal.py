"""Works out what the files must become for some operations to be taken back. It changes none."""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator

from ally_protos.v1.checkpoints_pb2 import FileEdit, FileEdits

from ..workspace import versions
from ..workspace.versions import blob_of, mode_of
from .changes import is_kept
from .disk import Disk
from .objects import Objects


class Clash(Exception):
    """With what a person needs to know of it."""


class Reversal:
    def __init__(self, disk: Disk, objects: Objects, newest_first: Iterable[FileEdits]) -> None:
        self.conflicts: dict[str, str] = {}
        """Why, by path."""
        self.needless_folders: set[str] = set()
        """To be deleted if they are empty afterwards."""
        self._disk = disk
        self._objects = objects
        self._present: dict[str, bytes] = {}
        self._wanted: dict[str, bytes] = {}
        self._to_make: set[str] = set()
        for edits in newest_first:
            self.needless_folders.update(map(os.fsdecode, edits.made_folders))
            for edit in (it for it in edits.files if is_kept(it) and not it.stays):
                self._reverse(edit)
        self.conflicts |= self._obstacles()

    @property
    def edits(self) -> FileEdits:
        files = (
            FileEdit(path=os.fsencode(path), before=self._present[path], after=wanted)
            for path, wanted in sorted(self._wanted.items())
            if wanted != self._present[path]
        )
        return FileEdits(files=files, made_folders=map(os.fsencode, self._to_make))

    def _reverse(self, edit: FileEdit) -> None:
        if (path := os.fsdecode(edit.path)) not in self._present:
            self._present[path] = self._wanted[path] = self._disk.save(path)
        try:
            self._wanted[path] = self._merged(edit.after, self._wanted[path], edit.before)
        except Clash as clash:
            self.conflicts.setdefault(path, str(clash))

    def _merged(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        """`ours` is what has become of `base` since, and `theirs` what is to be in its place."""
        if ours in (base, theirs):
            return theirs
        if not (ours and base):
            raise Clash("was made since" if ours else "was deleted since")
        modes = [mode_of(version) for version in (base, ours, theirs)]
        if not all(map(stat.S_ISREG, modes)):
            raise Clash("was changed since")
        blobs = [blob_of(version) for version in (base, ours, theirs)]
        if not (merged := self._objects.merge(*blobs)):
            line = self._objects.first_clash(*blobs)
            raise Clash(f"was changed since, at line {line}" if line else "was changed since")
        return versions.compose(modes[2] if modes[1] == modes[0] else modes[1], merged)

    def _obstacles(self) -> Iterator[tuple[str, str]]:
        """What stands where a file is to be made, and is not itself to go."""
        going = {path for path, wanted in self._wanted.items() if not wanted}
        staying = self._wanted.keys() - going
        for path in (it for it in staying if not self._present[it]):
            if self._disk.status(path):  # Then it is a folder.
                folders, files = self._disk.below(path)
                self.needless_folders.update(folders)
                if not going.issuperset(files):
                    yield path, "is now a folder with other files"
            while path := posixpath.dirname(path):
                status = self._disk.status(path)
                if path in staying or (
                    status and not stat.S_ISDIR(status.st_mode) and path not in going
                ):
                    yield path, "is no longer a folder"
                elif not status or path in going:
                    self._to_make.add(path)

"""One project's private git store. It holds every version that a checkpoint names."""

import os
import stat
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import pygit2
from pygit2.enums import DiffOption, ObjectType

from ally_protos.v1.checkpoints_pb2 import FileEdits

from ..workspace import versions
from .locks import locked

PRUNING_SECONDS = 60


def store_of(checkpoints: Path, root: str | Path) -> Path:
    return checkpoints / "stores" / sha256(os.fsencode(root)).hexdigest()[:16]


def lock_of(store: Path) -> Path:
    """Users of a store share it. Pruning takes it alone, and touches it."""
    return store.with_suffix(".lock")


@contextmanager
def opened(store: Path) -> Iterator[Objects]:
    with locked(lock_of(store), shared=True, patience=PRUNING_SECONDS):
        yield Objects(store)


class Objects:
    def __init__(self, store: Path) -> None:
        self.store = store
        with locked(store.with_suffix(".making"), patience=PRUNING_SECONDS):
            is_made = (store / "HEAD").exists()
            self._git = pygit2.Repository(store) if is_made else pygit2.init_repository(store, True)
        self._odb = self._git.odb

    def has(self, blob: bytes) -> bool:
        """libgit2 would look for new packs after each miss, and this store has none."""
        name = blob.hex()
        return os.access(f"{self.store}/objects/{name[:2]}/{name[2:]}", os.F_OK)

    def add(self, content: bytes) -> bytes:
        return self._odb.write(ObjectType.BLOB, content).raw

    def read(self, blob: bytes) -> bytes:
        return self._odb.read(pygit2.Oid(raw=blob))[1]

    def edits(self, blob: bytes) -> FileEdits:
        return FileEdits.FromString(self.read(blob) if blob else b"")

    def diff(self, before: Mapping[bytes, bytes], after: Mapping[bytes, bytes]) -> pygit2.Diff:
        """Both give a version for each path."""
        diff = self._tree(before).diff_to_tree(self._tree(after), DiffOption.SHOW_BINARY)
        diff.find_similar(pygit2.enums.DiffFind.FIND_RENAMES)
        return diff

    def merge(self, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """Of three blobs. None if they conflict."""
        ancestor, own, other = (
            self._tree({b"file": versions.compose(stat.S_IFREG, it)}) for it in (base, ours, theirs)
        )
        index = self._git.merge_trees(ancestor, own, other)
        return None if index.conflicts else index["file"].id.raw

    def first_clash(self, base: bytes, ours: bytes, theirs: bytes) -> int:
        """The line of `ours` at which both have changed `base`. 0 for a binary file."""
        own, other = (
            pygit2.Patch.create_from(self.read(base), self.read(blob), context_lines=0).hunks
            for blob in (ours, theirs)
        )
        ends = [it.old_start + it.old_lines for it in other]
        for hunk in own:
            index = bisect_left(ends, hunk.old_start)
            if index < len(other) and other[index].old_start - 1 <= hunk.old_start + hunk.old_lines:
                return max(hunk.new_start, 1)
        return 0

    def _tree(self, files: Mapping[bytes, bytes]) -> pygit2.Tree:
        """Written by hand, as pygit2 takes only the names that are UTF-8 and safe on Windows."""
        entries: dict[bytes, dict[bytes, bytes]] = defaultdict(dict, {b"": {}})
        for path, version in files.items():
            folder, _, name = path.rpartition(b"/")
            entries[folder][name] = b"%o %b\0%b" % (_gits_mode(version), name, version[2:])
            while folder:
                entries.setdefault(folder := folder.rpartition(b"/")[0], {})
        for folder in sorted(entries, key=len, reverse=True):
            listing = b"".join(entry for _, entry in sorted(entries[folder].items()))
            tree = self._odb.write(ObjectType.TREE, listing)
            parent, _, name = folder.rpartition(b"/")
            entries[parent][name + b"/"] = b"40000 %b\0%b" % (name, tree.raw)
        return self._git[tree].peel(pygit2.Tree)


def _gits_mode(version: bytes) -> int:
    mode = versions.mode_of(version)
    return stat.S_IFLNK if stat.S_ISLNK(mode) else 0o100755 if mode & stat.S_IXUSR else 0o100644

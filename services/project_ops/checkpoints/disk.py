"""Reads and writes a project's files. No link is followed, in any part of a path."""

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..workspace import versions
from ..workspace.versions import ABSENT
from .objects import Objects

DRAFT = ".~ally-restoring~"
"""A file is written under this name, and then renamed."""

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
UNREACHABLE = (FileNotFoundError, NotADirectoryError)


class Disk:
    def __init__(self, root: Path, objects: Objects) -> None:
        self.root = root
        self._objects = objects

    @contextmanager
    def folder(self, path: str, *, make: bool = False) -> Iterator[int]:
        descriptor = os.open(self.root, _FOLDER)
        try:
            for name in filter(None, path.split("/")):
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                inner = os.open(name, _FOLDER, dir_fd=descriptor)
                os.close(descriptor)
                descriptor = inner
            yield descriptor
        finally:
            os.close(descriptor)

    def status(self, path: str) -> os.stat_result | None:
        folder, name = posixpath.split(path)
        with suppress(PermissionError, *UNREACHABLE), self.folder(folder) as descriptor:
            return os.lstat(name, dir_fd=descriptor)
        return None

    def save(self, path: str) -> bytes:
        """Its present version, whose content is then in the store. A folder counts as absent."""
        folder, name = posixpath.split(path)
        try:
            with self.folder(folder) as descriptor:
                return self.save_in(descriptor, name)
        except UNREACHABLE:
            return ABSENT
        except PermissionError:
            return versions.compose(0, b"unreadable")

    def save_in(self, folder: int, name: str) -> bytes:
        status = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            return ABSENT
        try:
            content = versions.read_content(folder, name, status)
        except OSError:
            return versions.unread(status)
        if len(content) < status.st_size:
            return versions.unread(status)
        return versions.compose(status.st_mode, self._objects.add(content))

    def write(self, path: str, version: bytes) -> None:
        folder, name = posixpath.split(path)
        mode, content = versions.mode_of(version), self._objects.read(versions.blob_of(version))
        with self.folder(folder, make=True) as at:
            self.delete(posixpath.join(folder, DRAFT))
            if stat.S_ISLNK(mode):
                os.symlink(content, DRAFT, dir_fd=at)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with os.fdopen(os.open(DRAFT, flags, 0o600, dir_fd=at), "wb") as file:
                    file.write(content)
                    os.fchmod(file.fileno(), stat.S_IMODE(mode))
            os.rename(DRAFT, name, src_dir_fd=at, dst_dir_fd=at)

    def delete(self, path: str) -> None:
        folder, name = posixpath.split(path)
        with suppress(*UNREACHABLE), self.folder(folder) as descriptor:
            os.unlink(name, dir_fd=descriptor)

    def delete_if_empty(self, path: str) -> None:
        folder, name = posixpath.split(path)
        with suppress(OSError), self.folder(folder) as descriptor:
            os.rmdir(name, dir_fd=descriptor)

    def below(self, path: str) -> tuple[list[str], list[str]]:
        """The folders at and below one, deepest first, and all else that is in them."""
        folders, files = [], list[str]()
        for folder, _, names in (self.root / path).walk(top_down=False):
            folders.append(inside := str(folder.relative_to(self.root)))
            files += (f"{inside}/{name}" for name in names)
        return folders, files

"""A version of a file: two bytes of its mode, and the id that git gives its content."""

import os
import stat
from hashlib import sha1

from ...common.files import read_file

MAX_BYTES = 8 * 2**20
"""A larger file is known by its ctime alone, so that touching it counts as changing it."""

ABSENT = b""


def read_content(folder: int, name: str, status: os.stat_result) -> bytes:
    """A link's is its text. Raises OSError."""
    if stat.S_ISLNK(status.st_mode):
        return os.fsencode(os.readlink(name, dir_fd=folder))
    return read_file(name, MAX_BYTES, folder)


def of_content(mode: int, content: bytes) -> bytes:
    return compose(mode, sha1(b"blob %d\0%b" % (len(content), content)).digest())


def unread(status: os.stat_result) -> bytes:
    return compose(0, sha1(b"%d %d" % (status.st_ctime_ns, status.st_size)).digest())


def compose(mode: int, blob: bytes) -> bytes:
    return mode.to_bytes(2) + blob


def mode_of(version: bytes) -> int:
    """0 if the file is absent, or was not read."""
    return int.from_bytes(version[:2])


def blob_of(version: bytes | None) -> bytes:
    return (version or ABSENT)[2:]

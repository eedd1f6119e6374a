"""The SQLite file: transactions, the schema version, and recovery from damage.

Several processes use the file at once. SQLite orders their transactions; a lock file orders what
SQLite cannot, which is creating the file and setting it aside.
"""

import os
import re
import secrets
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from enum import Enum, auto
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from google.protobuf.message import DecodeError

from ..common.errors import AllyError, Refused, Unavailable

T = TypeVar("T")

VERSION = 1
SCHEMA = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
TABLES = set(re.findall(r"CREATE TABLE (\w+)", SCHEMA))


class Access(Enum):
    READ = auto()
    WRITE = auto()
    """Survives the death of any process."""
    DURABLE = auto()
    """Survives a power cut too, for the price of an fsync."""


class _Damaged(Exception):
    pass


class Database:
    """Opens on first use, and tries again on each use after a failure. One thread at a time."""

    def __init__(self, path: Path, patience: float) -> None:
        self._path = path
        self._patience = patience
        self._lock = FileLock(self._beside(".lock"), timeout=patience, mode=0o600)
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def transact(self, access: Access, work: Callable[[sqlite3.Connection], T]) -> T:
        """Runs `work` as one transaction, and once more on a new file if this one is damaged."""
        try:
            try:
                return self._transact(access, work)
            except _Damaged:
                self._set_aside()
                return self._transact(access, work)
        except (sqlite3.OperationalError, OSError, _Damaged) as error:
            raise self._explain(error) from None

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def _transact(self, access: Access, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            db = self._current()
            db.execute(f"PRAGMA synchronous = {'FULL' if access is Access.DURABLE else 'NORMAL'}")
            db.execute("BEGIN" if access is Access.READ else "BEGIN IMMEDIATE")
            with db:
                self._check_version(db)  # A newer copy may have upgraded it since we opened it.
                return work(db)
        except DecodeError:
            raise _Damaged from None
        except sqlite3.DatabaseError as error:
            if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise _Damaged from None
            raise

    def _current(self) -> sqlite3.Connection:
        """Follows the path, since another copy may have set our file aside."""
        if not self._connection or self._moved():
            self.close()
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._lock:
                self._connection = self._open()
        return self._connection

    def _moved(self) -> bool:
        try:
            return self._path.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def _open(self) -> sqlite3.Connection:
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        self._inode = self._path.stat().st_ino
        # Closing a connection that can write would fold a leftover log into the file.
        with closing(self._connect("ro" if self._beside("-wal").exists() else "rw")) as db:
            version = self._check_version(db)
            tables = {name for (name,) in db.execute("SELECT tbl_name FROM sqlite_master")}
        if not (tables >= TABLES if version == VERSION else not tables):
            raise _Damaged

        self._path.chmod(0o600)
        db = self._connect("rw")
        try:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA fullfsync = ON")  # A plain fsync on macOS stops at the disk's cache.
            if not tables:
                db.executescript(f"BEGIN; {SCHEMA}; PRAGMA user_version = {VERSION}; COMMIT")
        except sqlite3.Error:
            db.close()
            raise
        return db

    def _connect(self, mode: str) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self._path.absolute().as_uri()}?mode={mode}",
            uri=True,
            timeout=self._patience,
            isolation_level=None,
            check_same_thread=False,
        )

    def _check_version(self, db: sqlite3.Connection) -> int:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise Refused(
                "STORE_TOO_NEW",
                f"{self._path} is from a newer version of Ally (schema {version}; this one reads "
                f"{VERSION}). Upgrade Ally, or set ALLY_HOME to another folder.",
            )
        return version

    def _set_aside(self) -> None:
        if os.name == "nt":  # Windows cannot move an open file. Elsewhere closing would alter it.
            self.close()
        with self._lock:
            if self._moved():
                return  # Another copy was quicker.
            kept = f".damaged-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
            # The file goes first: without its log it could pass for a sound, older state.
            for part in ("", "-wal", "-shm"):
                with suppress(FileNotFoundError):
                    self._beside(part).rename(self._beside(kept + part))
            notice = (
                f"Ally's state file was damaged, and is kept as {self._beside(kept)}. "
                "Your conversations are intact; harness choices, usage totals and trusted "
                "folders start anew."
            )
            self._current().execute("INSERT INTO notices VALUES (?)", (notice,))

    def _explain(self, error: Exception) -> AllyError:
        if isinstance(error, Timeout) or _code(error) == sqlite3.SQLITE_BUSY:
            return Unavailable(
                "STORE_BUSY",
                f"Another process has kept {self._path} locked for {self._patience:g} s. "
                "Try again, or end that process.",
            )
        self.close()
        cause = getattr(error, "strerror", None) or str(error) or "a new file was damaged at once"
        return Refused(
            "STORE_UNUSABLE",
            f"Cannot keep Ally's state in {self._path}: {cause}. Check the free space and "
            "permissions there, or set ALLY_HOME to another folder.",
        )

    def _beside(self, suffix: str) -> Path:
        return self._path.with_name(self._path.name + suffix)


def _code(error: Exception) -> int:
    """SQLite's primary result code, without the detail in the higher bits."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF

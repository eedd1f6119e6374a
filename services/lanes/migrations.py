"""The store's schema, as the steps that build it. A file at version N has had the first N.

To change the schema, add a function to `MIGRATIONS`. Never edit one that was released, since
users' files have already had it. Each runs inside a transaction, and must not commit.
"""

from collections.abc import Callable
from sqlite3 import Connection, complete_statement

from ally_protos.v1.lanes_pb2 import Dispatch


def _1_create_tables(db: Connection) -> None:
    _execute(
        db,
        """
        CREATE TABLE selections (
            session TEXT PRIMARY KEY,
            harness TEXT NOT NULL
        ) WITHOUT ROWID;

        CREATE TABLE dispatches (
            session TEXT,
            turn    INTEGER,
            step    INTEGER,
            record  BLOB NOT NULL,
            PRIMARY KEY (session, turn, step)
        );

        -- The newest evicted dispatch of each session. No step up to it may be begun.
        CREATE TABLE horizons (
            session TEXT PRIMARY KEY,
            turn    INTEGER NOT NULL,
            step    INTEGER NOT NULL
        ) WITHOUT ROWID;

        CREATE TABLE usage (
            session     TEXT,
            turn        INTEGER,
            quarter     INTEGER,  -- Quarters of an hour since the epoch.
            harness     TEXT,
            provider    TEXT,
            model       TEXT,
            input       INTEGER NOT NULL,
            output      INTEGER NOT NULL,
            cache_read  INTEGER NOT NULL,
            cache_write INTEGER NOT NULL,
            PRIMARY KEY (session, turn, quarter, harness, provider, model)
        ) WITHOUT ROWID;

        CREATE TABLE lanes (
            id         TEXT PRIMARY KEY,
            session    TEXT NOT NULL,
            harness    TEXT NOT NULL,
            provider   TEXT NOT NULL,
            model      TEXT NOT NULL,
            revision   INTEGER NOT NULL DEFAULT 0,
            checkpoint BLOB,
            pid        INTEGER,  -- With `started`, the holder.
            started    REAL,
            used       INTEGER NOT NULL DEFAULT 0,  -- A counter, since a clock can go back.
            UNIQUE (session, harness, provider, model)
        );

        CREATE INDEX lanes_by_use ON lanes (used);

        -- Lanes whose folders are still to be deleted.
        CREATE TABLE evicted (
            id TEXT PRIMARY KEY
        ) WITHOUT ROWID;

        CREATE TABLE trust (
            folder  TEXT PRIMARY KEY,
            trusted INTEGER NOT NULL
        ) WITHOUT ROWID;

        -- What the user has yet to be told.
        CREATE TABLE notices (
            message TEXT NOT NULL
        );
        """,
    )


def _2_delegations_watermarks_and_sizes(db: Connection) -> None:
    _execute(
        db,
        """
        ALTER TABLE lanes RENAME COLUMN checkpoint TO watermark;
        -- The size of the lane's folder. NULL from a claim until it is next measured.
        ALTER TABLE lanes ADD COLUMN bytes INTEGER;

        ALTER TABLE horizons ADD COLUMN delegation INTEGER NOT NULL DEFAULT 0;

        -- SQLite cannot change a primary key in place.
        ALTER TABLE dispatches RENAME TO old_dispatches;
        CREATE TABLE dispatches (
            session    TEXT,
            turn       INTEGER,
            step       INTEGER,
            delegation INTEGER,
            record     BLOB NOT NULL,  -- A Dispatch of lanes.proto.
            PRIMARY KEY (session, turn, step, delegation)
        );
        INSERT INTO dispatches SELECT session, turn, step, 0, record FROM old_dispatches;
        DROP TABLE old_dispatches;

        -- Version 1 stored delegations 1, 2, ... as steps 1,000,000, 1,000,001, ...
        UPDATE dispatches SET step = 0, delegation = step - 999999 WHERE step >= 1000000;
        UPDATE horizons SET step = 0, delegation = step - 999999 WHERE step >= 1000000;
        """,
    )
    rows = db.execute("SELECT rowid, delegation, record FROM dispatches WHERE delegation > 0")
    for rowid, delegation, stored in rows.fetchall():
        record = Dispatch.FromString(stored)
        record.step, record.delegation = 0, delegation
        db.execute(
            "UPDATE dispatches SET record = ? WHERE rowid = ?", (record.SerializeToString(), rowid)
        )


def _3_grants(db: Connection) -> None:
    _execute(
        db,
        """
        -- The approvals that were answered with "always". Each is a Grant of lanes.proto.
        CREATE TABLE grants (
            project TEXT,
            key     BLOB,
            label   TEXT NOT NULL,
            PRIMARY KEY (project, key)
        ) WITHOUT ROWID;
        """,
    )


def _4_receipts(db: Connection) -> None:
    _execute(
        db,
        """
        -- The rowid tells which were put last.
        CREATE TABLE receipts (
            folder TEXT,
            task   TEXT,
            record BLOB NOT NULL,  -- A Receipt of receipt.proto.
            UNIQUE (folder, task)
        );

        CREATE TABLE authorships (
            folder TEXT PRIMARY KEY,
            record BLOB NOT NULL  -- An Authorship of receipt.proto.
        ) WITHOUT ROWID;
        """,
    )


MIGRATIONS: list[Callable[[Connection], None]] = [
    _1_create_tables,
    _2_delegations_watermarks_and_sizes,
    _3_grants,
    _4_receipts,
]


def _execute(db: Connection, script: str) -> None:
    """Unlike `executescript`, this does not commit the open transaction first."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if complete_statement(statement):
            db.execute(statement)
            statement = ""
    db.execute(statement)  # In case the last one has no semicolon.

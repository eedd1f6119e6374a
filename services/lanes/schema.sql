-- `record` and `checkpoint` hold the messages of lanes.proto. See docs/store.md.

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

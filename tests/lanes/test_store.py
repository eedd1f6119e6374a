"""The store under conditions that a client of the service cannot arrange."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ally.common.errors import Conflict, Duplicate, Refused, Unavailable
from ally_protos.v1.lanes_pb2 import Dispatch, Watermark
from ally_protos.v1.model_pb2 import Usage
from ally_protos.v1.turn_pb2 import STATUS_COMPLETED
from tests.lanes.support import ME, new_key, without_root


def test_usage_counts_from_the_quarter_that_holds_the_instant(open_store):
    minute = 0
    store = open_store(clock=lambda: minute * 60)
    for minute in (14, 15, 29, 30):
        ending = Dispatch(
            session=f"s{minute}", turn=1, status=STATUS_COMPLETED, usage=Usage(input=minute)
        )
        store.begin_dispatch(ending)
        store.end_dispatch(ending)
    (row,) = (table := store.get_usage(since_ms=20 * 60_000)).rows
    assert (row.turns, table.total.turns, row.usage.input) == (3, 3, 15 + 29 + 30)


def test_a_turns_own_dispatch_outlives_its_many_delegations(open_store):
    store = open_store(max_dispatches=3)

    def begin(turn, delegation=0):
        dispatch = Dispatch(session="s", turn=turn, delegation=delegation, status=STATUS_COMPLETED)
        store.begin_dispatch(dispatch)
        return dispatch

    def kept():
        return [(dispatch.turn, dispatch.delegation) for dispatch in store.list_dispatches("s")]

    own = begin(1)
    for delegation in range(1, 6):
        store.end_dispatch(begin(1, delegation))
    assert store.end_dispatch(own).status == STATUS_COMPLETED
    assert kept() == [(1, 0), (1, 4), (1, 5)]
    begin(2)
    assert kept() == [(1, 4), (1, 5), (2, 0)]
    for delegation in range(6):
        with pytest.raises(Duplicate):
            begin(1, delegation)


def test_only_marking_a_lane_unusable_waits_for_the_disk(open_store, monkeypatch):
    connections, connect = [], sqlite3.connect

    def spy(*arguments, **options):
        connections.append(connect(*arguments, **options))
        return connections[-1]

    monkeypatch.setattr(sqlite3, "connect", spy)
    store, full, normal = open_store(), 2, 1
    lane = store.claim(new_key(), ME)
    for reason, level in [("a prompt is under way", full), ("", normal)]:
        lane = store.update(lane.id, ME, lane.revision, Watermark(unusable=reason))
        assert connections[-1].execute("PRAGMA synchronous").fetchone() == (level,)


def test_a_copy_follows_when_another_finds_damage_later(home, open_store):
    store = open_store()
    for turn in range(100):
        store.begin_dispatch(Dispatch(session="s", turn=turn))
    store.close()
    with closing(sqlite3.connect(home.store)) as db:
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'dispatches'"
        (page,), (size,) = db.execute(query).fetchone(), db.execute("PRAGMA page_size").fetchone()
    with home.store.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)

    bystander = open_store()
    lane = bystander.claim(new_key(), ME)
    assert store.list_dispatches("s") == []
    store.set_selection("s", "codex")
    assert bystander.get_selection("s") == "codex"
    with pytest.raises(Conflict):
        bystander.update(lane.id, ME, lane.revision, Watermark())
    assert "damaged" in bystander.begin_dispatch(Dispatch(session="s"))
    assert open_store().get_selection("s") == "codex"


@pytest.mark.parametrize("harm", ["DROP TABLE lanes", "UPDATE dispatches SET record = x'ff'"])
def test_wrong_content_is_damage_too(home, open_store, harm):
    store = open_store()
    store.begin_dispatch(Dispatch(session="s"))
    store.close()
    with closing(sqlite3.connect(home.store)) as db:
        db.executescript(harm)
    assert store.list_dispatches("s") == []
    assert "damaged" in store.begin_dispatch(Dispatch(session="s"))


def test_an_upgrade_by_a_newer_copy_is_noticed_at_once(home, open_store):
    store = open_store()
    store.set_selection("s", "codex")
    with closing(sqlite3.connect(home.store)) as db:
        db.execute("PRAGMA user_version = 999")
    with pytest.raises(Refused, match="newer"):
        store.set_selection("s", "dsh")


def test_the_log_that_a_killed_newer_copy_left_is_untouched(home, open_store):
    crash = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]);"
        "db.executescript('PRAGMA journal_mode = WAL; PRAGMA user_version = 999'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash, home.store], check=True)
    files = [home.store, Path(f"{home.store}-wal")]
    before = [file.read_bytes() for file in files]
    with pytest.raises(Refused, match="newer"):
        open_store().get_selection("s")
    assert [file.read_bytes() for file in files] == before


def test_a_lock_that_is_never_released_gives_a_clear_error(home, open_store):
    store = open_store(patience=0.05)
    store.set_selection("s", "codex")
    with closing(sqlite3.connect(home.store)) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unavailable, match="locked"):
            store.set_selection("s", "dsh")
        assert store.get_selection("s") == "codex"


def test_a_read_only_folder_gives_a_clear_error_until_it_is_mended(home, open_store):
    with without_root():
        store = open_store()
        store.set_selection("s", "codex")
        store.close()
        home.root.chmod(0o500)
        with pytest.raises(Refused, match="permissions"):
            store.set_selection("s", "dsh")
        home.root.chmod(0o700)
        assert store.get_selection("s") == "codex"

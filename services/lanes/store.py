"""All durable state, as a plain synchronous object. lanes.proto states each method's promise."""

import time
from collections.abc import Callable
from sqlite3 import Connection

from ally_protos.v1.lanes_pb2 import Dispatch, Grant, Holder, Lane, LaneKey, UsageTable, Watermark
from ally_protos.v1.receipt_pb2 import CheckRecords

from ..common.errors import Invalid
from ..common.home import Home
from . import claims, dispatches, eviction, grants, holders, receipts, totals, trust
from .database import Access, Database


class Store:
    """Any number of stores may share a home. Each serves one thread at a time."""

    def __init__(
        self,
        home: Home,
        *,
        max_lanes: int = 200,
        max_dispatches: int = 400,
        is_alive: holders.IsAlive = holders.is_alive,
        clock: Callable[[], float] = time.time,
        patience: float = 5,
    ) -> None:
        self._max_lanes = max_lanes
        self._max_dispatches = max_dispatches
        self._is_alive = is_alive
        self._clock = clock
        self._database = Database(home.store, patience)
        self._transact = self._database.transact

    def close(self) -> None:
        self._database.close()

    def get_selection(self, session: str) -> str:
        query = "SELECT harness FROM selections WHERE session = ?"
        row = self._transact(Access.READ, lambda db: db.execute(query, (session,)).fetchone())
        return str(row[0]) if row else ""

    def set_selection(self, session: str, harness: str) -> None:
        _require(session=session)
        statement = "REPLACE INTO selections VALUES (?, ?)"
        self._transact(Access.WRITE, lambda db: db.execute(statement, (session, harness)))

    def begin_dispatch(self, dispatch: Dispatch) -> str:
        """Returns what the user has yet to be told about the store, if anything."""
        _require(session=dispatch.session)

        def begin(db: Connection) -> str:
            dispatches.begin(db, dispatch, self._now_ms(), self._max_dispatches)
            return _take_notices(db)

        return self._transact(Access.WRITE, begin)

    def save_work(self, progress: Dispatch) -> Dispatch:
        return self._transact(
            Access.WRITE, lambda db: dispatches.save_work(db, progress, self._now_ms())
        )

    def end_dispatch(self, ending: Dispatch) -> Dispatch:
        _require(status=ending.status)
        return self._transact(Access.WRITE, lambda db: dispatches.end(db, ending, self._now_ms()))

    def set_verification(self, checked: Dispatch) -> Dispatch:
        return self._transact(Access.WRITE, lambda db: dispatches.set_verification(db, checked))

    def list_dispatches(self, session: str, from_turn: int = 0) -> list[Dispatch]:
        return self._transact(Access.READ, lambda db: dispatches.since_turn(db, session, from_turn))

    def add_usage(self, call: Dispatch) -> None:
        _require(session=call.session)
        call.turn = 0
        self._transact(Access.WRITE, lambda db: totals.add(db, call, call.usage, self._now_ms()))

    def get_usage(self, session: str = "", since_ms: int = 0) -> UsageTable:
        return self._transact(Access.READ, lambda db: totals.table(db, session, since_ms))

    def claim(self, key: LaneKey, holder: Holder) -> Lane:
        _require(session=key.session, harness=key.harness, holder=holder.pid)

        def claim(db: Connection) -> Lane:
            lane = claims.claim(db, key, holder, self._is_alive)
            eviction.by_count(db, self._max_lanes, lane.id, self._is_alive)
            return lane

        return self._transact(Access.WRITE, claim)

    def update(self, lane_id: str, holder: Holder, revision: int, watermark: Watermark) -> Lane:
        # If a power cut loses a usable watermark, the lane merely starts fresh. If it loses an
        # unusable mark, the native session is sent messages that it has already seen.
        access = Access.DURABLE if watermark.unusable else Access.WRITE
        return self._transact(
            access, lambda db: claims.update(db, lane_id, holder, revision, watermark)
        )

    def release(self, lane_id: str, holder: Holder) -> None:
        self._transact(Access.WRITE, lambda db: claims.release(db, lane_id, holder))

    def idle_lanes(self) -> list[eviction.IdleLane]:
        return self._transact(Access.READ, lambda db: eviction.idle_lanes(db, self._is_alive))

    def record_size(self, lane: eviction.IdleLane, size: int) -> None:
        self._transact(Access.WRITE, lambda db: eviction.record_size(db, lane, size))

    def evict_by_size(self, max_bytes: int) -> list[str]:
        """Returns every evicted lane whose folder is still to be deleted."""

        def evict(db: Connection) -> list[str]:
            eviction.by_size(db, max_bytes, self._is_alive)
            return eviction.awaiting_deletion(db)

        return self._transact(Access.WRITE, evict)

    def forget_evicted(self, lane_id: str) -> None:
        self._transact(Access.WRITE, lambda db: eviction.forget(db, lane_id))

    def set_trust(self, folder: str, trusted: bool) -> None:
        place = trust.resolve(folder)
        self._transact(Access.DURABLE, lambda db: trust.decide(db, place, trusted))

    def get_trust(self, folder: str) -> bool:
        place = trust.resolve(folder)
        return self._transact(Access.READ, lambda db: trust.is_trusted(db, place))

    def add_grant(self, grant: Grant) -> None:
        _require(key=grant.key)
        project = trust.resolve(grant.project)
        self._transact(Access.DURABLE, lambda db: grants.add(db, project, grant))

    def has_grant(self, grant: Grant) -> bool:
        project = trust.resolve(grant.project)
        return self._transact(Access.READ, lambda db: grants.exists(db, project, grant.key))

    def list_grants(self, folder: str) -> list[Grant]:
        place = trust.resolve(folder)
        return self._transact(Access.READ, lambda db: grants.under(db, place))

    def forget_grants(self, folder: str) -> list[Grant]:
        place = trust.resolve(folder)
        return self._transact(Access.DURABLE, lambda db: grants.forget(db, place))

    def put_check_records(self, records: CheckRecords) -> None:
        _require(folder=records.folder)
        self._transact(Access.WRITE, lambda db: receipts.put(db, records))

    def get_check_records(self, folder: str) -> CheckRecords:
        return self._transact(Access.READ, lambda db: receipts.get(db, folder))

    def _now_ms(self) -> int:
        return int(self._clock() * 1000)


def _take_notices(db: Connection) -> str:
    if notices := [message for (message,) in db.execute("SELECT message FROM notices")]:
        db.execute("DELETE FROM notices")
    return " ".join(notices)


def _require(**fields: object) -> None:
    for name, value in fields.items():
        if not value:
            raise Invalid("MISSING_FIELD", f"The request needs a {name}.")

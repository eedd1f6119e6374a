"""The record of each step and delegation that was run. The caller supplies the transaction."""

from contextlib import closing
from itertools import islice
from sqlite3 import Connection, Cursor

from ally_protos.v1.lanes_pb2 import Dispatch
from ally_protos.v1.model_pb2 import Usage

from ..common.errors import Duplicate, Invalid, NotFound
from ..common.usage import BUCKETS, total
from . import totals

_THIS_KEY = "(session, turn, step, delegation) = (?, ?, ?, ?)"


def begin(db: Connection, dispatch: Dispatch, now_ms: int, keep: int) -> None:
    if dispatch.delegation and dispatch.step:
        raise Invalid("BAD_DISPATCH", f"A delegation has step 0, not step {dispatch.step}.")
    if _find(db, dispatch) or _is_behind_horizon(db, dispatch):
        raise Duplicate(
            "ALREADY_DISPATCHED",
            f"{_name(dispatch)} has been run before, and is not run twice. Send a new message.",
        )
    record = Dispatch(
        session=dispatch.session,
        turn=dispatch.turn,
        step=dispatch.step,
        delegation=dispatch.delegation,
        harness=dispatch.harness,
        provider=dispatch.provider,
        model=dispatch.model,
        started_ms=now_ms,
    )
    row = *_key(record), record.SerializeToString()
    db.execute("INSERT INTO dispatches VALUES (?, ?, ?, ?, ?)", row)
    _evict(db, dispatch.session, dispatch.turn, keep)


def save_work(db: Connection, progress: Dispatch, now_ms: int) -> Dispatch:
    record = _begun(db, progress)
    if not record.status:
        record.work.CopyFrom(progress.work)
        _count(db, record, progress.usage, now_ms)
        _rewrite(db, record)
    return record


def end(db: Connection, ending: Dispatch, now_ms: int) -> Dispatch:
    record = _begun(db, ending)
    if record.status:
        return record
    record.status, record.lane, record.lane_reason = ending.status, ending.lane, ending.lane_reason
    _copy_verification(ending, record)
    record.denials[:] = ending.denials
    _count(db, record, ending.usage, now_ms)
    if ending.HasField("work"):
        record.work.CopyFrom(ending.work)
    _rewrite(db, record)
    return record


def set_verification(db: Connection, checked: Dispatch) -> Dispatch:
    _copy_verification(checked, record := _begun(db, checked))
    _rewrite(db, record)
    return record


def since_turn(db: Connection, session: str, turn: int) -> list[Dispatch]:
    return [Dispatch.FromString(record) for (record,) in _in_order(db, session, turn)]


def _copy_verification(given: Dispatch, record: Dispatch) -> None:
    record.verification = given.verification
    record.ClearField("verification_note")
    if given.HasField("verification_note"):
        record.verification_note.CopyFrom(given.verification_note)


def _count(db: Connection, record: Dispatch, so_far: Usage, now_ms: int) -> None:
    """Adds to the record and the totals what they do not have yet."""
    more = Usage(**{it: max(0, getattr(so_far, it) - getattr(record.usage, it)) for it in BUCKETS})
    totals.add(db, record, more, now_ms)
    if more.ByteSize():
        record.usage.CopyFrom(total([record.usage, more]))


def _in_order(db: Connection, session: str, from_turn: int = 0) -> Cursor:
    return db.execute(
        """
        SELECT record FROM dispatches WHERE session = ? AND turn >= ?
        ORDER BY turn, step, delegation
        """,
        (session, from_turn),
    )


def _evict(db: Connection, session: str, current_turn: int, keep: int) -> None:
    """Deletes the oldest, but spares those of the current turn that have yet to end.

    DSH's own dispatch sorts before all its delegations, and ends after them.
    """
    (count,) = db.execute("SELECT count(*) FROM dispatches WHERE session = ?", [session]).fetchone()
    if count <= keep:
        return
    with closing(_in_order(db, session)) as rows:
        records = (Dispatch.FromString(record) for (record,) in rows)
        over = (record for record in records if record.status or record.turn != current_turn)
        victims = list(islice(over, count - keep))
    for victim in victims:
        db.execute(f"DELETE FROM dispatches WHERE {_THIS_KEY}", _key(victim))
        # One that was spared earlier must not move the horizon back.
        if not _is_behind_horizon(db, victim):
            db.execute("REPLACE INTO horizons VALUES (?, ?, ?, ?)", _key(victim))


def _is_behind_horizon(db: Connection, dispatch: Dispatch) -> bool:
    """A session's horizon is its newest evicted dispatch. Anything up to it may have been run."""
    query = "SELECT 1 FROM horizons WHERE session = ? AND (turn, step, delegation) >= (?, ?, ?)"
    return db.execute(query, _key(dispatch)).fetchone() is not None


def _begun(db: Connection, dispatch: Dispatch) -> Dispatch:
    if not (record := _find(db, dispatch)):
        raise NotFound("UNKNOWN_DISPATCH", f"{_name(dispatch)} has no record of being begun.")
    return record


def _rewrite(db: Connection, record: Dispatch) -> None:
    statement = f"UPDATE dispatches SET record = ? WHERE {_THIS_KEY}"
    db.execute(statement, (record.SerializeToString(), *_key(record)))


def _find(db: Connection, dispatch: Dispatch) -> Dispatch | None:
    row = db.execute(f"SELECT record FROM dispatches WHERE {_THIS_KEY}", _key(dispatch)).fetchone()
    return Dispatch.FromString(row[0]) if row else None


def _key(dispatch: Dispatch) -> tuple[str, int, int, int]:
    return dispatch.session, dispatch.turn, dispatch.step, dispatch.delegation


def _name(dispatch: Dispatch) -> str:
    part = f"Delegation {dispatch.delegation}" if dispatch.delegation else f"Step {dispatch.step}"
    return f"{part} of turn {dispatch.turn} in session {dispatch.session}"

"""Token totals, which outlive the dispatches that made them.

The caller supplies the transaction.
"""

from sqlite3 import Connection

from ally_protos.v1.lanes_pb2 import Dispatch, UsageRow, UsageTable
from ally_protos.v1.model_pb2 import Usage

from ..common.usage import all_input, cache_hit_rate, total

QUARTER_MS = 15 * 60 * 1000

_TURNS = "count(DISTINCT nullif(turn, 0) || ' ' || session)"
"""Turn 0 has the calls that are part of none."""
_WANTED = "FROM usage WHERE ? IN ('', session) AND quarter >= ?"


def add(db: Connection, record: Dispatch, tokens: Usage, now_ms: int) -> None:
    db.execute(
        """
        INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (session, turn, quarter, harness, provider, model) DO UPDATE SET
            input = input + excluded.input,
            output = output + excluded.output,
            cache_read = cache_read + excluded.cache_read,
            cache_write = cache_write + excluded.cache_write
        """,
        (
            *(record.session, record.turn, now_ms // QUARTER_MS),
            *(record.harness, record.provider, record.model),
            *(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write),
        ),
    )


def table(db: Connection, session: str, since_ms: int) -> UsageTable:
    wanted = session, since_ms // QUARTER_MS
    groups = db.execute(
        f"""
        SELECT harness, provider, model, {_TURNS},
               sum(input), sum(output), sum(cache_read), sum(cache_write)
        {_WANTED} GROUP BY harness, provider, model ORDER BY harness, provider, model
        """,
        wanted,
    )
    rows = []
    for harness, provider, model, turns, uncached, output, read, written in groups:
        usage = Usage(input=uncached, output=output, cache_read=read, cache_write=written)
        rows.append(_row(turns, usage, harness, provider, model))
    # Not the sum of the rows' turns: a turn with a delegation is in more than one row.
    (all_turns,) = db.execute(f"SELECT {_TURNS} {_WANTED}", wanted).fetchone()
    return UsageTable(rows=rows, total=_row(all_turns, total(row.usage for row in rows)))


def _row(
    turns: int, usage: Usage, harness: str = "", provider: str = "", model: str = ""
) -> UsageRow:
    return UsageRow(
        harness=harness,
        provider=provider,
        model=model,
        turns=turns,
        usage=usage,
        tokens=all_input(usage) + usage.output,
        cache_hit_rate=cache_hit_rate(usage),
    )

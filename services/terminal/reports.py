"""`ally sessions` and `ally usage`."""

import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from ally_protos.v1.console_pb2 import ListSessionsRequest, ListSessionsResponse
from ally_protos.v1.lanes_pb2 import GetUsageRequest, GetUsageResponse
from ally_protos.v1.model_pb2 import Usage

from . import inputs, stack, wording
from .command import Terminal
from .json_view import Json, fields, usage_fields

Session = ListSessionsResponse.Session
Row = GetUsageResponse.Row


async def sessions(terminal: Terminal, limit: int) -> None:
    home, view = terminal.home, terminal.view
    view.status("Starting")
    async with (
        stack.services(home, "cli_manager") as services,
        stack.embedded_dsh(home, services, view.note) as dsh,
        dsh() as console,
    ):
        found = (await console.ListSessions(ListSessionsRequest(limit=limit))).sessions
        if terminal.as_json:
            for session in found:
                view.say(json.dumps(session_object(session)))
        elif found:
            view.say(sessions_table(found, time.time()))
        else:
            view.note("There are no sessions yet. Start one with: ally chat")


async def usage(terminal: Terminal, session: str, since: str) -> None:
    session, since_ms = inputs.utf8(session), inputs.since_ms(since, time.time())
    async with stack.services(terminal.home, "lanes") as services:
        rows = await usage_rows(services, session, since_ms)
        if terminal.as_json:
            for row in rows:
                terminal.view.say(json.dumps(usage_object(row)))
        elif rows:
            terminal.view.say(usage_table(rows))
        elif session:
            terminal.view.note(f"No usage is recorded for {session}. See: ally sessions")
        else:
            terminal.view.note(f"No usage is recorded{' in that period' if since else ' yet'}.")


async def usage_rows(services: stack.Services, session: str, since_ms: int = 0) -> Sequence[Row]:
    async with services.lanes() as lanes:
        return list(
            (await lanes.GetUsage(GetUsageRequest(session=session, since_ms=since_ms))).rows
        )


def session_object(session: Session) -> Json:
    updated = datetime.fromtimestamp(session.updated_ms / 1000, UTC)
    return {
        "type": "session",
        "session": session.id,
        **fields(session, "title", "cwd", "turns"),
        "harnesses": list(session.harnesses),
        "updated": updated.isoformat(timespec="seconds"),
    }


def usage_object(row: Row) -> Json:
    return {
        "type": "usage",
        **fields(row, "harness", "provider", "model", "turns"),
        "usage": usage_fields(row.usage),
        "cache_hit_rate": wording.cache_hit_rate(row.usage),
    }


def sessions_table(found: Sequence[Session], now: float) -> str:
    rows = [
        [
            session.id,
            wording.age(now - session.updated_ms / 1000),
            str(session.turns),
            ", ".join(session.harnesses),
            wording.short_path(session.cwd),
            wording.one_line(session.title, 50),
        ]
        for session in found
    ]
    return table(["Session", "Updated", "Turns", "Harnesses", "Folder", "Title"], rows, "<<><<<")


def usage_table(rows: Sequence[Row]) -> str:
    def figures(turns: int, usage: Usage) -> list[str]:
        rate = wording.cache_hit_rate(usage)
        counts = turns, usage.input, usage.cache_read, usage.cache_write, usage.output
        return [*(f"{count:,}" for count in counts), "-" if rate is None else f"{rate:.1%}"]

    cells = [
        [row.harness, f"{row.provider}/{row.model}", *figures(row.turns, row.usage)] for row in rows
    ]
    if len(rows) > 1:
        buckets = usage_fields(Usage())
        total = Usage(**{name: sum(getattr(row.usage, name) for row in rows) for name in buckets})
        cells.append(["Total", "", *figures(sum(row.turns for row in rows), total)])
    head = ["Harness", "Model", "Turns", "Input", "Cache read", "Cache write", "Output", "Hit rate"]
    return table(head, cells, "<<>>>>>>")


def table(head: list[str], rows: list[list[str]], alignments: str) -> str:
    """Never squeezed to fit the screen, so that an id can be copied and a row found by grep."""
    lines = [[wording.harmless(cell).replace("\n", " ") for cell in row] for row in [head, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)

"""`ally diff`, `undo`, `redo` and `rewind`. `ally chat` has them too, through `Files`."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ally_protos.v1.checkpoints_pb2 import DiffRequest, Restored, RestoreRequest, WhichSession
from ally_protos.v1.console_pb2_grpc import ConsoleStub

from ...client import rewind as rewinding
from ...client import stack
from ...common.peer import Peer
from ...common.server import as_ally_error
from .. import inputs
from ..command import Terminal
from ..views import change_views
from ..views.json_view import Json, changes_fields, fields
from ..views.output import Output


class Files:
    """What one session's turns did to the files."""

    def __init__(self, terminal: Terminal, services: stack.Services, which: WhichSession) -> None:
        self._terminal = terminal
        self.services = services
        self._which = which

    async def diff(self, turn: int, *, stat: bool = False) -> None:
        async with self.services.checkpoints() as checkpoints:
            found = await checkpoints.Diff(DiffRequest(which=self._which, turn=turn))
        view, stdout = self._terminal.view, Output(1, self._terminal.interrupts.reader_left)
        if self._terminal.as_json:
            patch = {} if stat else {"patch": found.patch.decode(errors="surrogateescape")}
            facts = {"session": found.session, "turn": found.turn or None, "undone": found.undone}
            listed = {**changes_fields(found.changes), "caveats": list(found.caveats)}
            view.say(json.dumps({"type": "diff", **facts, **listed, **patch}))
            return
        (view.say if stat else view.note)(change_views.diff_heading(found))
        view.rest()
        if stat or stdout.is_terminal:
            stats = change_views.file_lines(found.changes)
            for text, style in stats if stat else change_views.patch_lines(found.patch):
                stdout.line(text, style)
        else:
            stdout.write_bytes(found.patch)
        for caveat in found.caveats:
            view.note(caveat)

    async def restore(self, kind: RestoreRequest.Kind.ValueType) -> None:
        async with self.services.checkpoints() as checkpoints:
            restored = await checkpoints.Restore(RestoreRequest(which=self._which, kind=kind))
        name = "redo" if kind == RestoreRequest.KIND_REDO else "undo"
        self._tell(restored, {"type": name, "session": restored.session})

    async def rewind(self, console: Peer[ConsoleStub], turn: int) -> str:
        """Returns the fork."""
        restored, fork = await rewinding.rewind(self.services, console, self._which, turn)
        self._tell(
            restored, {"type": "rewind", "session": fork, "parent": restored.session, "turn": turn}
        )
        if not self._terminal.as_json:
            back = f" `ally redo --session {restored.session}` brings its files back."
            kept = f"The old session stays.{back * bool(restored.changes.count)}"
            self._terminal.view.say(f"Rewound to the end of turn {turn}, as {fork}.\n{kept}")
        return fork

    def _tell(self, restored: Restored, facts: Json) -> None:
        lists = {name: list(getattr(restored, name)) for name in ("undone", "redone", "caveats")}
        as_json = json.dumps({**facts, **lists, **changes_fields(restored.changes)})
        self._terminal.view.say(
            as_json if self._terminal.as_json else change_views.restored_text(restored)
        )


async def diff(terminal: Terminal, session: str, cwd: str, turn: int, stat: bool) -> None:
    async with _opened(terminal, session, cwd, "project_ops") as files:
        await files.diff(turn, stat=stat)


async def restore(terminal: Terminal, session: str, cwd: str, is_redo: bool) -> None:
    async with _opened(terminal, session, cwd, "project_ops") as files:
        await files.restore(RestoreRequest.KIND_REDO if is_redo else RestoreRequest.KIND_UNDO)


async def rewind(terminal: Terminal, session: str, cwd: str, turn: int) -> None:
    home, view = terminal.home, terminal.view
    async with (
        _opened(terminal, session, cwd) as files,
        stack.embedded_dsh(home, files.services, view.note) as console,
    ):
        fork = await files.rewind(console, turn)
    if not terminal.as_json:
        view.note(f"Continue: ally chat --session {fork}")


@asynccontextmanager
async def _opened(terminal: Terminal, session: str, cwd: str, *only: str) -> AsyncIterator[Files]:
    try:
        which = WhichSession(session=inputs.utf8(session), folder=inputs.folder(cwd or "."))
        async with stack.services(terminal.home, *only) as services:
            yield Files(terminal, services, which)
    except Exception as cause:
        if terminal.as_json:
            error = fields(as_ally_error(cause), "code", "message")
            terminal.view.say(json.dumps({"type": "error", "error": error}))
        raise

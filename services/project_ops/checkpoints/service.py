"""The Checkpoints service."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from ally_protos.v1 import checkpoints_pb2 as pb
from ally_protos.v1.checkpoints_pb2_grpc import CheckpointsServicer
from ally_protos.v1.host_pb2 import SANDBOX_MODE_DANGER_FULL_ACCESS, Workspace

from ...common.errors import Invalid, NotFound, Refused
from ...common.server import Context, as_ally_error
from ..workspace.watch import Watch
from . import history as histories
from .changes import Comparison
from .history import SessionFolder
from .locks import locked
from .objects import opened, store_of
from .recording import Recording, Saved
from .restoring import recover, restore

RESTORING_SECONDS = 60
MAX_PATCH = 128 * 2**20

DuringTurn = Callable[[str, Workspace], AbstractContextManager[Path]]
"""Is told of a session's turn, and gives the root of its project."""


class Checkpoints(CheckpointsServicer):
    def __init__(
        self, folder: Path, during_turn: DuringTurn, watch: Callable[[Path], Watch]
    ) -> None:
        self._folder = folder
        self._during_turn = during_turn
        self._watch = watch
        self._saved: dict[Path, Saved] = defaultdict(Saved)

    async def Follow(
        self, inputs: AsyncIterator[pb.CheckpointInput], context: Context
    ) -> AsyncIterator[pb.CheckpointOutput]:
        begin = (await anext(inputs, pb.CheckpointInput())).begin
        if not (begin.lineage.session and begin.turn):
            raise Invalid(
                "BAD_INPUT", "The first input must be `begin`, with a session and a turn."
            )
        with self._during_turn(begin.lineage.session, begin.workspace) as root, ExitStack() as held:
            recording = await _whole(lambda: self._open(begin, root, held))
            watch, problem, is_needed = self._watch(recording.root), "", False
            try:
                _refuse_home(recording.root)
                snapshot = await watch.snapshot()
                staged = watch.repository.staged if watch.repository else None
                await _whole(lambda: recording.begin(snapshot, self._saved[recording.root]))
            except Exception as error:
                problem = as_ally_error(error).message

            async def record(after_ns: int) -> pb.CheckpointOutput:
                nonlocal problem, is_needed
                is_needed = True
                try:
                    if not problem:
                        return await _record(recording, watch, after_ns, staged)
                except Exception as error:
                    problem = as_ally_error(error).message
                return pb.CheckpointOutput(problem=problem)

            has_ended = False
            try:
                yield pb.CheckpointOutput(problem=problem)
                async for given in inputs:
                    if has_ended := given.HasField("end"):
                        break
                    yield await record(given.record_after_ns)
            finally:
                if not (has_ended or problem):  # The router is gone, maybe in mid-command.
                    await record(0)
                recording.end(problem if is_needed else "")

    async def List(self, request: pb.Lineage, context: Context) -> pb.TurnList:
        history = histories.inherited(self._folder, request)
        undo, redo = next(histories.live_turns(history), None), histories.next_to_redo(history)
        return pb.TurnList(
            changes={it.turn: it.summary for it in history.operations if it.turn and it.edits},
            undone=sorted(histories.undone_in(list(history.operations))),
            next_undo=undo.turn if undo else 0,
            next_redo=max(redo.undone, default=0) if redo else 0,
        )

    async def Diff(self, request: pb.DiffRequest, context: Context) -> pb.DiffResponse:
        return await asyncio.to_thread(self._diff, request)

    async def Restore(self, request: pb.RestoreRequest, context: Context) -> pb.Restored:
        return await _whole(lambda: restore(self._folder, request))

    def _open(self, begin: pb.BeginCheckpoint, root: Path, held: ExitStack) -> Recording:
        session = SessionFolder.of(self._folder, begin.lineage.session)
        held.enter_context(locked(session.lock, patience=RESTORING_SECONDS))
        recover(self._folder, session)
        history = histories.inherited(self._folder, begin.lineage)
        folder = Path(begin.workspace.root).resolve()
        if history.root and folder.is_relative_to(history.root):
            root = Path(history.root)  # Its operations' paths count from there.
            if history.last_turn < begin.turn:
                histories.close_if_cut_short(history)
            for missed in range(history.last_turn + 1, begin.turn):
                histories.add_problem(history, missed, "Ally's services were down.")
        else:
            history.horizon = begin.turn - 1
            del history.operations[:]
        history.root, history.folder = str(root), str(folder)
        history.last_turn = begin.turn
        objects = held.enter_context(opened(store_of(self._folder, root)))
        session.save(history)
        return Recording(objects, session, history, _within(begin.workspace, root))

    def _diff(self, request: pb.DiffRequest) -> pb.DiffResponse:
        history = histories.find(self._folder, request.which).load()
        undone = histories.undone_in(list(history.operations))
        turns = {it.turn: it for it in history.operations if it.turn}
        changing = [turn for turn, it in turns.items() if it.edits or it.problem]
        turn = request.turn or max(changing, key=lambda it: (it not in undone, it), default=0)
        if turn > history.last_turn:
            raise NotFound("UNKNOWN_TURN", f"This session's last turn is {history.last_turn}.")
        operation = turns.get(turn, pb.FileOperation())
        is_unknown = operation.problem and not (operation.edits or operation.caveats)
        if is_unknown or (turn not in turns and 0 < turn <= history.horizon):
            cause = operation.problem or "It is no longer kept."
            raise NotFound("NO_CHECKPOINT", f"Turn {turn} has no checkpoint. {cause}")
        with opened(store_of(self._folder, history.root)) as objects:
            comparison = Comparison(objects, history, objects.edits(operation.edits).files)
            patch, changes = comparison.patch(request.path), comparison.changes()
        if len(patch) > MAX_PATCH:
            raise Refused("DIFF_TOO_LARGE", f"The patch is over {MAX_PATCH >> 20} MiB. Use git.")
        return pb.DiffResponse(
            session=history.session,
            turn=turn,
            changes=changes,
            patch=patch,
            caveats=histories.caveats_of(operation),
            undone=turn in undone,
        )


async def _record(
    recording: Recording, watch: Watch, after_ns: int, staged: int | None
) -> pb.CheckpointOutput:
    snapshot = await watch.snapshot(after_ns)
    git = watch.repository
    moved = bool(git and (git.staged != staged or git.head_moved_since(recording.began_ns)))
    return await _whole(lambda: recording.record(snapshot, git_changed=moved))


async def _whole[T](work: Callable[[], T]) -> T:
    """A thread cannot be cancelled, and its caller must keep its locks until it is done."""
    working = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(working)
    finally:
        await asyncio.wait([working])


def _within(workspace: Workspace, root: Path) -> str:
    """What changes where a session cannot write is somebody else's work."""
    writable = [
        Path(it).resolve()
        for it in (workspace.policy.writable_root or workspace.root, *workspace.added_roots)
    ]
    is_free = workspace.policy.mode == SANDBOX_MODE_DANGER_FULL_ACCESS
    common = Path(os.path.commonpath([it for it in writable if it.is_relative_to(root)] or [root]))
    return (
        ""
        if is_free or common == root or any(map(root.is_relative_to, writable))
        else str(common.relative_to(root))
    )


def _refuse_home(root: Path) -> None:
    if Path.home().resolve().is_relative_to(root):
        message = "Ally keeps no copy of a home folder, which holds keys. Work in a project's own."
        raise Refused("NO_CHECKPOINT", message)

"""The Checkpoints service in this process, for a project on disk."""

import asyncio
import os
import stat
from contextlib import aclosing, asynccontextmanager, nullcontext

from ally.project_ops.checkpoints.service import Checkpoints
from ally.project_ops.workspace.watch import Watch
from ally_protos.v1 import checkpoints_pb2 as pb
from ally_protos.v1.host_pb2 import Workspace
from tests.support.projects import tree_of


class Project:
    def __init__(self, folder, session="session-1"):
        self.root, self.store, self.session = folder / "project", folder / "checkpoints", session
        self.root.mkdir(exist_ok=True)
        self.turns = 0
        self.restart()

    def restart(self):
        watch = Watch(tree_of(self.root))
        self.service = Checkpoints(self.store, lambda *_: nullcontext(self.root), lambda _: watch)

    @asynccontextmanager
    async def turn(self, folder=""):
        """What is done to the files inside is the turn's work. `output` is set afterwards."""
        self.turns += 1
        workspace, lineage = (
            Workspace(root=str(self.root / folder)),
            pb.Lineage(session=self.session),
        )
        begin = pb.BeginCheckpoint(lineage=lineage, turn=self.turns, workspace=workspace)

        async def inputs():
            yield pb.CheckpointInput(begin=begin)
            yield pb.CheckpointInput(record_after_ns=0)
            yield pb.CheckpointInput(end=True)

        outputs = self.service.Follow(inputs(), None)
        assert not (await anext(outputs)).problem
        await asyncio.sleep(0.012)  # More than a tick of the file system's clock.
        async with aclosing(outputs):
            yield
            [self.output] = [output async for output in outputs]
        assert not self.output.problem

    async def restore(self, kind, **more):
        which, kind = pb.WhichSession(session=self.session), f"KIND_{kind.upper()}"
        return await self.service.Restore(pb.RestoreRequest(which=which, kind=kind, **more), None)

    async def diff(self, turn=0):
        which = pb.WhichSession(session=self.session)
        return await self.service.Diff(pb.DiffRequest(which=which, turn=turn), None)


def files_in(root):
    """The mode and the content of each, by its path."""
    found = {}
    for folder, folders, names in root.walk():
        folders[:] = [name for name in folders if name != ".git"]
        for path in (folder / name for name in names):
            mode = path.lstat().st_mode
            content = os.fsencode(path.readlink()) if stat.S_ISLNK(mode) else path.read_bytes()
            found[str(path.relative_to(root))] = mode, content
    return found

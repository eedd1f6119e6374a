"""The ProjectOps service."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path

import grpc

from ally_protos.v1.checkpoints_pb2_grpc import add_CheckpointsServicer_to_server
from ally_protos.v1.cli_manager_pb2_grpc import CliManagerStub
from ally_protos.v1.host_pb2 import Workspace
from ally_protos.v1.host_pb2_grpc import HostStub
from ally_protos.v1.lanes_pb2 import FolderRef
from ally_protos.v1.lanes_pb2_grpc import LanesStub
from ally_protos.v1.project_ops_pb2 import (
    CheckEvent,
    CheckRequest,
    Declared,
    ReviewRequest,
    ReviewResponse,
    ToolRequest,
    ToolResult,
    WatchResponse,
)
from ally_protos.v1.project_ops_pb2_grpc import ProjectOpsServicer, add_ProjectOpsServicer_to_server

from ..common.confinement import Confiner, existing_root
from ..common.peer import Peer
from ..common.server import Context, Register
from ..common.service import Environment
from .checkpoints.restoring import recover_all
from .checkpoints.service import Checkpoints
from .checks.check import check
from .checks.evidence import Evidence
from .checks.review import first_look, review
from .checks.runner import Runner
from .checks.scope import root_around
from .checks.tools import ToolCaller
from .checks.workbench import Workbench
from .proposal.propose import declare
from .upkeep import start_upkeep
from .workspace.tree import printable


@asynccontextmanager
async def project_ops(env: Environment) -> AsyncIterator[Register]:
    recover_all(env.home.checkpoints)
    start_upkeep(env.home, env.settings)
    lanes = Peer(env.run, "lanes", LanesStub)
    bench = Workbench(env, Evidence(lanes))
    host = Peer(env.run, "host", HostStub)
    cli_manager = Peer(env.run, "cli_manager", CliManagerStub)
    runner = Runner(bench, host, Confiner(env, host, cli_manager))

    @contextmanager
    def during_turn(session: str, workspace: Workspace) -> Iterator[Path]:
        root = bench.scope(session, workspace).root
        with bench.authors.during_turn(session, [root, *map(Path, workspace.added_roots)]):
            yield root

    checkpoints = Checkpoints(
        env.home.checkpoints, during_turn, lambda it: bench.checkout(it).watch
    )

    def register(server: grpc.aio.Server) -> None:
        add_ProjectOpsServicer_to_server(ProjectOps(bench, runner), server)
        add_CheckpointsServicer_to_server(checkpoints, server)

    try:
        yield register
    finally:
        await runner.close()
        await asyncio.gather(host.close(), cli_manager.close(), lanes.close())


class ProjectOps(ProjectOpsServicer):
    def __init__(self, bench: Workbench, runner: Runner) -> None:
        self._bench = bench
        self._runner = runner

    async def CallTool(self, request: ToolRequest, context: Context) -> ToolResult:
        scope = self._bench.scope(request.session, request.workspace)
        tools = ToolCaller(self._bench, self._runner, scope, request)
        result = await tools.call(request.name, request.arguments_json)
        return ToolResult(text=printable(json.dumps(result, ensure_ascii=False)))

    async def Watch(self, request: Workspace, context: Context) -> WatchResponse:
        await first_look(self._bench, self._bench.scope("", request))
        return WatchResponse()

    async def Review(self, request: ReviewRequest, context: Context) -> ReviewResponse:
        return await review(
            self._bench, self._bench.scope(request.session, request.workspace), request
        )

    async def Check(self, request: CheckRequest, context: Context) -> AsyncIterator[CheckEvent]:
        scope = self._bench.scope(request.session, request.workspace)
        async with aclosing(check(self._bench, self._runner, scope, request)) as events:
            async for event in events:
                yield event

    async def Locate(self, request: FolderRef, context: Context) -> FolderRef:
        return FolderRef(folder=str(_root(request)))

    async def Declare(self, request: FolderRef, context: Context) -> Declared:
        snapshot = await self._bench.checkout(_root(request)).watch.snapshot()
        declared = await asyncio.to_thread(declare, snapshot)
        await self.Accept(request, context)
        return declared

    async def Accept(self, request: FolderRef, context: Context) -> FolderRef:
        snapshot = await self._bench.checkout(root := _root(request)).watch.snapshot()
        await self._bench.authors.accept(snapshot)
        return FolderRef(folder=str(root))


def _root(request: FolderRef) -> Path:
    return root_around(existing_root(Workspace(root=request.folder)))

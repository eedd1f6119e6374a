"""The Lanes service: the store, on a thread where it can wait for another copy's lock."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import partial

from ally_protos.v1 import lanes_pb2 as pb
from ally_protos.v1.lanes_pb2_grpc import LanesServicer, add_LanesServicer_to_server
from ally_protos.v1.receipt_pb2 import CheckRecords

from ..common.server import Context, Register
from ..common.service import Environment
from .store import Store
from .sweep import start_sweeping


@asynccontextmanager
async def service(environment: Environment) -> AsyncIterator[Register]:
    start_sweeping(environment.home, environment.settings.lane_megabytes * 2**20)
    with closing(Store(environment.home)) as store, ThreadPoolExecutor(1) as thread:
        yield partial(add_LanesServicer_to_server, Lanes(store, thread))


class Lanes(LanesServicer):
    def __init__(self, store: Store, thread: Executor) -> None:
        self._store = store
        self._thread = thread

    async def GetSelection(self, request: pb.SessionRef, context: Context) -> pb.Selection:
        harness = await self._run(self._store.get_selection, request.session)
        return pb.Selection(session=request.session, harness=harness)

    async def SetSelection(self, request: pb.Selection, context: Context) -> pb.Selection:
        await self._run(self._store.set_selection, request.session, request.harness)
        return request

    async def BeginDispatch(
        self, request: pb.Dispatch, context: Context
    ) -> pb.BeginDispatchResponse:
        return pb.BeginDispatchResponse(notice=await self._run(self._store.begin_dispatch, request))

    async def SaveWork(self, request: pb.Dispatch, context: Context) -> pb.Dispatch:
        return await self._run(self._store.save_work, request)

    async def EndDispatch(self, request: pb.Dispatch, context: Context) -> pb.Dispatch:
        return await self._run(self._store.end_dispatch, request)

    async def SetVerification(self, request: pb.Dispatch, context: Context) -> pb.Dispatch:
        return await self._run(self._store.set_verification, request)

    async def ListDispatches(
        self, request: pb.ListDispatchesRequest, context: Context
    ) -> pb.ListDispatchesResponse:
        found = await self._run(self._store.list_dispatches, request.session, request.from_turn)
        return pb.ListDispatchesResponse(dispatches=found)

    async def AddUsage(self, request: pb.Dispatch, context: Context) -> pb.Dispatch:
        await self._run(self._store.add_usage, request)
        return request

    async def GetUsage(self, request: pb.GetUsageRequest, context: Context) -> pb.UsageTable:
        return await self._run(self._store.get_usage, request.session, request.since_ms)

    async def Claim(self, request: pb.ClaimRequest, context: Context) -> pb.Lane:
        return await self._run(self._store.claim, request.key, request.holder)

    async def Update(self, request: pb.UpdateRequest, context: Context) -> pb.Lane:
        return await self._run(
            self._store.update, request.id, request.holder, request.revision, request.watermark
        )

    async def Release(self, request: pb.ReleaseRequest, context: Context) -> pb.ReleaseResponse:
        await self._run(self._store.release, request.id, request.holder)
        return pb.ReleaseResponse()

    async def SetTrust(self, request: pb.Trust, context: Context) -> pb.Trust:
        await self._run(self._store.set_trust, request.folder, request.trusted)
        return request

    async def GetTrust(self, request: pb.FolderRef, context: Context) -> pb.Trust:
        trusted = await self._run(self._store.get_trust, request.folder)
        return pb.Trust(folder=request.folder, trusted=trusted)

    async def AddGrant(self, request: pb.Grant, context: Context) -> pb.Grant:
        await self._run(self._store.add_grant, request)
        return request

    async def HasGrant(self, request: pb.Grant, context: Context) -> pb.HasGrantResponse:
        return pb.HasGrantResponse(granted=await self._run(self._store.has_grant, request))

    async def ListGrants(self, request: pb.FolderRef, context: Context) -> pb.Grants:
        return pb.Grants(grants=await self._run(self._store.list_grants, request.folder))

    async def ForgetGrants(self, request: pb.FolderRef, context: Context) -> pb.Grants:
        return pb.Grants(grants=await self._run(self._store.forget_grants, request.folder))

    async def PutCheckRecords(self, request: CheckRecords, context: Context) -> CheckRecords:
        await self._run(self._store.put_check_records, request)
        return request

    async def GetCheckRecords(self, request: pb.FolderRef, context: Context) -> CheckRecords:
        return await self._run(self._store.get_check_records, request.folder)

    async def _run[*Arguments, T](
        self, method: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, method, *arguments)

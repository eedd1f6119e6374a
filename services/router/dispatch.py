"""A step's record in the store, which keeps it from running twice and holds its ledger entry."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ally_protos.v1.lanes_pb2 import Dispatch
from ally_protos.v1.router_pb2 import StepRequest
from ally_protos.v1.turn_pb2 import TurnResult, Work

from ..common.errors import AllyError
from .peers import Peers


class DispatchRecord:
    def __init__(self, peers: Peers, request: StepRequest, work: Callable[[], Work]) -> None:
        setting = request.setting
        self._peers = peers
        self._work = work
        self._dispatch = Dispatch(
            session=setting.session,
            turn=request.turn,
            step=request.step,
            harness=setting.harness,
            provider=setting.choice.provider,
            model=setting.choice.model,
        )
        self._worked = asyncio.Event()
        self._saver: asyncio.Task[None] | None = None

    async def begin(self) -> str:
        """Returns a notice for the user, or nothing."""
        async with self._peers.lanes() as lanes:
            reply = await lanes.BeginDispatch(self._dispatch)
        self._saver = asyncio.create_task(self._save_as_it_goes())
        return reply.notice

    def work_changed(self) -> None:
        self._worked.set()

    async def end(self, result: TurnResult) -> str:
        """Returns a notice for the user, or nothing."""
        if not self._saver:
            return ""
        self._saver.cancel()
        ending = Dispatch(
            status=result.status,
            lane=result.lane,
            lane_reason=result.lane_reason,
            usage=result.usage,
            work=self._work(),
        )
        ending.MergeFrom(self._dispatch)
        try:
            async with self._peers.lanes() as lanes:
                await lanes.EndDispatch(ending)
        except AllyError as error:
            return f"This turn's ledger and usage were not stored. {error.message}"
        return ""

    async def _save_as_it_goes(self) -> None:
        """So that the next harness learns of the work even if this process is killed."""
        while await self._worked.wait():
            self._worked.clear()
            progress = Dispatch(work=self._work())
            progress.MergeFrom(self._dispatch)
            with suppress(AllyError):
                async with self._peers.lanes() as lanes:
                    await lanes.SaveWork(progress)

"""What the router reads from the other services before it can prompt."""

from collections.abc import Iterable
from pathlib import Path

from ally_protos.v1.cli_manager_pb2 import Harness, HarnessRef
from ally_protos.v1.lanes_pb2 import FolderRef, ListDispatchesRequest
from ally_protos.v1.router_pb2 import Setting, TurnInfo

from . import ledger
from .peers import Peers
from .worker import Spec


async def read_spec(peers: Peers, setting: Setting, harness: Harness | None = None) -> Spec:
    """A CLI that is running keeps the `harness` description that it was started from."""
    if not harness:
        async with peers.cli_manager() as cli_manager:
            harness = await cli_manager.GetHarness(HarnessRef(id=setting.harness))
    async with peers.lanes() as lanes:
        trust = await lanes.GetTrust(FolderRef(folder=str(Path(setting.cwd).resolve())))
    return Spec(harness, setting, trust.trusted)


async def read_ledger(peers: Peers, turns: Iterable[TurnInfo]) -> str:
    """The ledger of the newest of these turns. In a fork, some belong to an ancestor."""
    wanted = [(info.session, info.turn) for info in turns if info.session][-ledger.MAX_TURNS :]
    dispatches = []
    for session in dict.fromkeys(session for session, _ in wanted):
        async with peers.lanes() as lanes:
            request = ListDispatchesRequest(session=session, from_turn=wanted[0][1])
            stored = (await lanes.ListDispatches(request)).dispatches
        dispatches += [dispatch for dispatch in stored if (session, dispatch.turn) in wanted]
    return ledger.present(dispatches)

"""What a turn reads from the other services."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from ally_protos.v1.cli_manager_pb2 import Harness, HarnessRef
from ally_protos.v1.history_pb2 import TurnInfo
from ally_protos.v1.host_pb2 import ReadLogRequest, Workspace
from ally_protos.v1.lanes_pb2 import Dispatch, FolderRef, ListDispatchesRequest
from ally_protos.v1.project_ops_pb2 import ReviewRequest, ReviewResponse
from ally_protos.v1.router_pb2 import Setting
from ally_protos.v1.turn_pb2 import Activity

from ...common.conversation_tools import HISTORY, ConversationHistory
from ...common.errors import AllyError
from ...common.tool_schemas import read_arguments
from ..cli.worker import Spec
from ..peers import Peers
from ..prompt import ledger, prompts
from ..prompt.lookup import look_up

REVIEW_SECONDS = 3


async def read_spec(peers: Peers, setting: Setting, harness: Harness | None = None) -> Spec:
    """A CLI that is running keeps the `harness` description that it was started from."""
    if not harness:
        async with peers.cli_manager() as cli_manager:
            harness = await cli_manager.GetHarness(HarnessRef(id=setting.harness))
    async with peers.lanes() as lanes:
        trust = await lanes.GetTrust(FolderRef(folder=str(Path(setting.workspace.root).resolve())))
    return Spec(harness, setting, trust.trusted)


async def read_dispatches(
    peers: Peers, turns: Iterable[TurnInfo], *, wait: bool = True
) -> list[Dispatch]:
    """The dispatches of these turns, in order, less any that were evicted."""
    # In a fork, some turns belong to an ancestor.
    wanted: dict[str, set[int]] = {}
    for info in turns:
        if info.session:
            wanted.setdefault(info.session, set()).add(info.turn)
    dispatches = []
    for owner, numbers in wanted.items():
        async with peers.lanes(wait=wait) as lanes:
            request = ListDispatchesRequest(session=owner, from_turn=min(numbers))
            stored = (await lanes.ListDispatches(request)).dispatches
        dispatches += [dispatch for dispatch in stored if dispatch.turn in numbers]
    return dispatches


async def read_ledger(
    peers: Peers,
    session: str,
    workspace: Workspace,
    turns: Iterable[TurnInfo],
    characters: int = ledger.MAX_PROMPT,
) -> str:
    """The ledger of the newest of these turns, and whether the work is verified now."""
    ours = [info for info in turns if info.session]
    dispatches = await read_dispatches(peers, ours[-ledger.MAX_TURNS :])
    if not any(dispatch.status or dispatch.HasField("work") for dispatch in dispatches):
        return ""
    work = ledger.present(dispatches, characters)
    verification = (await review(peers, session, workspace)).verification
    return f"{work}\n{prompts.checks(verification)}".lstrip() if work or verification else ""


async def read_history(peers: Peers, session: str, arguments_json: str) -> str:
    asked = read_arguments(HISTORY, ConversationHistory, arguments_json)
    async with peers.host() as host:
        log = await host.ReadLog(ReadLogRequest(session=session, turn=asked.turn))
    return await asyncio.to_thread(look_up, log, asked)


async def review(
    peers: Peers,
    session: str,
    workspace: Workspace,
    activities: Iterable[Activity] = (),
    began_ms: int = 0,
    turn_ms: int = 0,
    seconds: float = REVIEW_SECONDS,
) -> ReviewResponse:
    """The disk is searched for changes only if a tool that ran could have made any."""
    could_write = any(activity.kind != Activity.KIND_READ for activity in activities)
    request = ReviewRequest(
        session=session,
        workspace=workspace,
        since_ms=began_ms if could_write else 0,
        turn_ms=turn_ms,
    )
    try:  # A turn can do without it.
        async with peers.project_ops(wait=False) as project_ops:
            return await project_ops.Review(request, timeout=seconds)
    except AllyError:
        return ReviewResponse()

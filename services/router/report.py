"""The one report of a session, which the terminal and the web UI both show."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from contextlib import suppress

from psutil import Process

from ally_protos.v1.checkpoints_pb2 import TurnList
from ally_protos.v1.cli_manager_pb2 import ListHarnessesRequest, Program
from ally_protos.v1.lanes_pb2 import GetUsageRequest, UsageTable
from ally_protos.v1.router_pb2 import BackgroundCommand, HarnessOffer, ReportRequest, SessionReport

from ..common.errors import AllyError
from ..common.names import OWN_HARNESS
from .cli import background
from .lane.pool import Pool
from .peers import Peers
from .prompt.ledger import MAX_ITEM
from .redact import redact
from .turn.account import account
from .turn.checkpoint import lineage_of
from .turn.records import REVIEW_SECONDS, read_dispatches

OWN_OFFER = HarnessOffer(id=OWN_HARNESS, name="DSH")


async def report(request: ReportRequest, peers: Peers, pool: Pool) -> SessionReport:
    outages: list[str] = []

    async def unless_down[T](part: Awaitable[T], otherwise: T) -> T:
        try:
            return await part
        except AllyError as error:
            outages.append(error.message)
            return otherwise

    ended = [info for info in request.turns if info.status and info.session]
    (harnesses, problems), usage, dispatches, running, files = await asyncio.gather(
        unless_down(offers(peers), ([OWN_OFFER], list[str]())),
        unless_down(_usage(peers, request.session), None),
        unless_down(read_dispatches(peers, ended), []),
        background_commands(pool, request.session),
        _files(peers, request),
    )
    by_turn = defaultdict(list)
    for dispatch in dispatches:
        by_turn[dispatch.turn].append(dispatch)
    return SessionReport(
        harnesses=harnesses,
        problems=problems,
        turns=[account(info, by_turn[info.turn]) for info in ended],
        usage=usage,
        files=files,
        background=[described for described, _ in running],
        down=next(iter(outages), ""),
    )


async def offers(peers: Peers) -> tuple[list[HarnessOffer], list[str]]:
    """What can be selected, and the problems of descriptions that could not be read."""
    async with peers.cli_manager() as cli_manager:
        listed = await cli_manager.ListHarnesses(ListHarnessesRequest())
    described = [
        HarnessOffer(
            id=entry.harness.id,
            name=entry.harness.name,
            version=entry.program.version,
            missing=entry.program.source == Program.SOURCE_MISSING,
        )
        for entry in listed.entries
    ]
    return [OWN_OFFER, *described], list(listed.problems)


async def background_commands(
    pool: Pool, session: str
) -> list[tuple[BackgroundCommand, list[Process]]]:
    found = []
    for worker in pool.workers(session):
        for command in (await worker.census()).commands:
            described = BackgroundCommand(
                session=session,
                pid=command[0].pid,
                harness=worker.spec.harness.id,
                command=redact(background.command_line(command), MAX_ITEM),
            )
            found.append((described, command))
    return found


async def _files(peers: Peers, request: ReportRequest) -> TurnList | None:
    with suppress(AllyError):
        async with peers.checkpoints(wait=False) as checkpoints:
            lineage = lineage_of(request.session, request.turns)
            return await checkpoints.List(lineage, timeout=REVIEW_SECONDS)
    return None


async def _usage(peers: Peers, session: str) -> UsageTable:
    async with peers.lanes() as lanes:
        return await lanes.GetUsage(GetUsageRequest(session=session))

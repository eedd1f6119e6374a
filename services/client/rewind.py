"""Rewinds a session: its files through the checkpoints, and its conversation through a fork."""

from ally_protos.v1.checkpoints_pb2 import Restored, RestoreRequest, WhichSession
from ally_protos.v1.console_pb2 import ForkRequest
from ally_protos.v1.console_pb2_grpc import ConsoleStub

from ..common.peer import Peer
from .stack import Services


async def rewind(
    services: Services, console: Peer[ConsoleStub], which: WhichSession, turn: int
) -> tuple[Restored, str]:
    """Returns the fork's id too. A conflict is found first, so that it leaves no fork behind."""
    request = RestoreRequest(which=which, kind=RestoreRequest.KIND_REWIND, turn=turn)
    async with services.checkpoints() as checkpoints:
        request.which.session = (await checkpoints.Restore(request)).session
    async with console() as stub:
        request.fork = (
            await stub.Fork(ForkRequest(session=request.which.session, turn=turn))
        ).session
    async with services.checkpoints() as checkpoints:
        return await checkpoints.Restore(request), request.fork

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from ally_protos.v1.router_pb2_grpc import add_RouterServicer_to_server

from ..common.server import Register
from ..common.service import Environment, run_service
from .service import Router


@asynccontextmanager
async def router(env: Environment) -> AsyncIterator[Register]:
    service = Router(env)
    try:
        yield partial(add_RouterServicer_to_server, service)
    finally:
        await service.close()


run_service("router", router)

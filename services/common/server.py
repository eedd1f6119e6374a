"""The serving end of an RPC: the secret, the trace, errors and health."""

import hmac
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any, NoReturn

import grpc
import structlog
from grpc_health.v1 import health, health_pb2_grpc

from . import rpc
from .errors import AllyError
from .run import Run

log = structlog.get_logger()

Context = grpc.aio.ServicerContext[Any, Any]
Register = Callable[[grpc.aio.Server], None]


@asynccontextmanager
async def serving(run: Run, member: str, register: Register) -> AsyncIterator[None]:
    """Serves on a port that the system chooses, and publishes it for as long as it does."""
    server = grpc.aio.server(interceptors=[_Gate(run.secret)], options=rpc.OPTIONS)
    register(server)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    run.publish(member, port)
    try:
        yield
    finally:
        # After a supervisor's death, a successor may have published its own address by now.
        if run.find(member) == (f"127.0.0.1:{port}", os.getpid()):
            run.withdraw(member)
        await server.stop(grace=None)


class _Gate(grpc.aio.ServerInterceptor):
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        metadata = dict(handler_call_details.invocation_metadata)
        if not hmac.compare_digest(metadata.get(rpc.SECRET, "").encode(), self._secret):
            return grpc.stream_stream_rpc_method_handler(_turn_away)
        if (handler := await continuation(handler_call_details)) is None:
            return None
        arity = "_".join(
            "stream" if streams else "unary"
            for streams in (handler.request_streaming, handler.response_streaming)
        )
        if trace := metadata.get(rpc.TRACE, ""):
            log.info("call", method=handler_call_details.method, trace=trace)
        guarded = _guard(getattr(handler, arity), trace)
        return handler._replace(**{arity: guarded})


async def _turn_away(_requests: Any, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "This call needs the run's secret.")


def _guard(method: Callable[..., Any], trace: str) -> Callable[..., Any]:
    async def unary(request: Any, context: Context) -> Any:
        rpc.trace.set(trace)
        try:
            return await method(request, context)
        except Exception as error:
            await _abort(context, error)

    async def streaming(request: Any, context: Context) -> None:
        rpc.trace.set(trace)
        try:
            # Closed here so that its clean-up runs as soon as the caller hangs up.
            async with aclosing(method(request, context)) as replies:
                async for reply in replies:
                    await context.write(reply)
        except Exception as error:
            await _abort(context, error)

    return streaming if inspect.isasyncgenfunction(method) else unary


def as_ally_error(error: BaseException) -> AllyError:
    """What the user may be told of a failure. Anything unforeseen is logged in full."""
    if isinstance(error, AllyError):
        return error
    log.error("unexpected failure", exc_info=error)
    if isinstance(error, OSError):
        place = f" ({error.filename})" if error.filename else ""
        remedy = "Check the free space and permissions, then try again."
        return AllyError("SYSTEM_ERROR", f"{error.strerror or error}{place}. {remedy}")
    return AllyError(
        "INTERNAL", f"A bug in Ally ({type(error).__name__}). The details are in ALLY_HOME/logs."
    )


async def _abort(context: Context, cause: Exception) -> NoReturn:
    if isinstance(cause, grpc.aio.BaseError) and not isinstance(cause, grpc.aio.AioRpcError):
        raise cause  # Our own caller has gone, or the method has set a status itself.
    error = as_ally_error(cause)
    # A status travels in a header, whose size gRPC limits.
    details = error.message[:2000]
    await context.abort(rpc.STATUS_OF[type(error)], details, ((rpc.CODE, error.code),))

"""What both ends of an RPC agree on: metadata, limits, and errors as statuses."""

from contextvars import ContextVar

from grpc import StatusCode

from .errors import AllyError, Conflict, Duplicate, Invalid, NotFound, Refused, Unavailable

SECRET = "ally-secret"
TRACE = "ally-trace"
CODE = "ally-code"

MAX_MESSAGE_BYTES = 256 * 2**20
OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # With port reuse, a sandboxed agent could listen beside a service and be sent the secret.
    ("grpc.so_reuseport", 0),
]

STATUS_OF: dict[type[AllyError], StatusCode] = {
    Invalid: StatusCode.INVALID_ARGUMENT,
    NotFound: StatusCode.NOT_FOUND,
    Duplicate: StatusCode.ALREADY_EXISTS,
    Conflict: StatusCode.ABORTED,
    Refused: StatusCode.FAILED_PRECONDITION,
    Unavailable: StatusCode.UNAVAILABLE,
    AllyError: StatusCode.INTERNAL,
}
ERROR_OF = {status: error for error, status in STATUS_OF.items()}

trace: ContextVar[str] = ContextVar("trace", default="")
"""The id of the turn being served. Each RPC passes it on, and each log line shows it."""

"""JSON logs, one rotated file for each service. `trace` follows a turn through all of them."""

import logging
from logging.handlers import RotatingFileHandler

import structlog
from structlog.typing import EventDict

from .home import Home
from .rpc import trace


def add_trace(_logger: object, _method: str, event: EventDict) -> EventDict:
    if turn := trace.get():
        event["trace"] = turn
    return event


def start_logging(home: Home, service: str) -> None:
    home.logs.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Opened with the first line, so that a log which cannot be written does not stop the service.
    handler = RotatingFileHandler(
        home.logs / f"{service}.log",
        maxBytes=5_000_000,
        backupCount=2,
        encoding="utf-8",
        delay=True,
    )
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                add_trace,
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.format_exc_info,
                structlog.processors.JSONRenderer(),
            ]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    logging.raiseExceptions = False  # A full disk must not turn a log line into a failure.
    structlog.configure(
        processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
        cache_logger_on_first_use=True,
    )

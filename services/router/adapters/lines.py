"""Bytes in, JSON objects out. All three protocols put one object on each line."""

import json
from typing import Any

import orjson

from ...common.errors import AllyError

Json = dict[str, Any]

MAX_LINE_BYTES = 256 * 2**20
"""Lines hold whole files and images. The cap only stops a runaway from filling the memory."""


class JsonLines:
    """Looks at each byte once, however the input is cut. Skips lines that are not objects."""

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[Json]:
        *ends, start = data.split(b"\n")
        values = []
        for end in ends:
            values.append(_parse(self._partial + end))
            self._partial.clear()
        self._partial += start
        if len(self._partial) > self._limit:
            raise AllyError(
                "CLI_PROTOCOL",
                f"The CLI printed a line of over {self._limit // 2**20} MB and was stopped. "
                "Ask for the work in smaller pieces.",
            )
        return [value for value in values if isinstance(value, dict)]


def _parse(line: bytearray) -> object:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        return _repair(line)


def _repair(line: bytearray) -> object:
    """JavaScript cuts strings in mid-character. The halves become "?", so the line is not lost."""
    try:
        value = json.loads(line.decode(errors="replace"))
    except ValueError:
        return None
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))

"""stdout and stderr, unbuffered and in UTF-8 whatever the locale."""

import os
import select
from collections.abc import Callable

from ...common.errors import AllyError

STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}


class Output:
    def __init__(self, descriptor: int, on_closed: Callable[[], None]) -> None:
        self._descriptor = descriptor
        self._on_closed = on_closed
        self._closed = False
        self.is_terminal = os.isatty(descriptor)
        self.is_screen = self.is_terminal and os.environ.get("TERM") != "dumb"
        self.mid_line = False

    def write(self, text: str, style: str = "") -> None:
        if self._closed or not text:
            return
        self.mid_line = not text.endswith("\n")
        if style and self.is_screen and not os.environ.get("NO_COLOR"):
            text = f"\x1b[{STYLES[style]}m{text}\x1b[0m"
        self.write_bytes(text.encode(errors="replace"))

    def write_bytes(self, data: bytes) -> None:
        try:
            while data and not self._closed:
                select.select(
                    [], [self._descriptor], []
                )  # Our parent may have made it non-blocking.
                data = data[os.write(self._descriptor, data) :]
        except BrokenPipeError:
            self._closed = True
            self._on_closed()
        except OSError as error:
            self._closed = True
            message = f"The output cannot be written: {error.strerror}."
            raise AllyError("OUTPUT_FAILED", message) from None

    def end_line(self) -> None:
        if self.mid_line:
            self.write("\n")

    def line(self, text: str, style: str = "") -> None:
        self.end_line()
        self.write(f"{text}\n", style)

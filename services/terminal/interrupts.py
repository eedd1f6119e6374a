"""Turns Ctrl-C, SIGTERM and a closed pipe into the cancellation of the command's task.

A turn answers cancellation by asking the agent to stop, and waits for its result. A second Ctrl-C
does not wait: the children watch their pipes to us, and take themselves down once we are gone.
"""

import asyncio
import os
import signal

SIGNALS = (signal.SIGINT, signal.SIGTERM)
SIGPIPE = 13
LAST_WORDS_SECONDS = 0.25
"""Long enough to print the turn's result and restore the terminal."""


class Interrupts:
    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task
        self._task = task
        self._loop = task.get_loop()
        self._received: list[int] = []
        for number in SIGNALS:
            signal.signal(number, lambda number, _: self._post(number))

    @property
    def exit_code(self) -> int | None:
        """What a shell expects of a command that was interrupted; None if it was not."""
        return 128 + self._received[0] if self._received else None

    def reader_left(self) -> None:
        self._post(SIGPIPE)

    def carry_on(self) -> bool:
        """Forgets a lone Ctrl-C, which stops one step of a chat. False if we were told to leave."""
        if self._received == [signal.SIGINT]:
            self._received.clear()
            self._task.uncancel()
        return not self._received

    def ignore(self) -> None:
        """For the last moments, when there is no loop left to tell."""
        for number in SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _post(self, number: int) -> None:
        self._loop.call_soon_threadsafe(self._receive, number)

    def _receive(self, number: int) -> None:
        if self._received:
            if number == SIGPIPE:  # Ctrl-C ends the rest of a pipeline too. That is not haste.
                self._received.append(number)
                return
            self._loop.call_later(LAST_WORDS_SECONDS, os._exit, 128 + number)
        self._received.append(number)
        self._task.cancel()

"""Tells a turn's main thread from its sub-agents and side requests, by the request alone."""

from .prompt import Prompt


class MainThread:
    """A turn's first request with tools is the main thread's, and so is any that keeps them all.

    A sub-agent lacks at least the tool that started it. The main thread may gain tools, and its
    system prompt may change in a compaction. Should it lose one, its opening still identifies it.
    """

    def __init__(self) -> None:
        self._tools: set[str] = set()
        self._opening: object = None

    def owns(self, prompt: Prompt) -> bool:
        tools = {tool.name for tool in prompt.toolbox.tools}
        opening = prompt.system, prompt.entries[0]
        if prompt.aside or not tools or not (tools >= self._tools or opening == self._opening):
            return False
        self._tools, self._opening = tools, opening
        return True

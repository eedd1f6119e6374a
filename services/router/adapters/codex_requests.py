"""The answers to what Codex asks during a turn."""

from collections.abc import Callable, Coroutine
from typing import Any

from ally_protos.v1.turn_pb2 import Activity, Choice

from .codex_events import CodexEvents, without_shell
from .driver import Turn
from .forms import fill_in
from .lines import Json

Answer = Callable[[Json, Turn[CodexEvents]], Coroutine[Any, Any, Json]]


async def _approve_command(params: Json, turn: Turn[CodexEvents]) -> Json:
    # The request is what counts: it can be for input to a command that is already running.
    activity = Activity(
        id=params["itemId"],
        kind=Activity.KIND_COMMAND,
        tool="exec_command",
        subject=without_shell(params.get("command") or ""),
    )
    return _decision(await turn.listener.approve(activity, False))


async def _approve_patch(params: Json, turn: Turn[CodexEvents]) -> Json:
    # A patch that began before this prompt is one that we cannot show, so it is not allowed.
    activity = turn.events.running.get(params["itemId"])
    return _decision(activity is not None and await turn.listener.approve(activity, False))


async def _elicit(params: Json, turn: Turn[CodexEvents]) -> Json:
    """An MCP server's own question, or Codex asking whether a tool of that server may run."""
    if (params.get("_meta") or {}).get("codex_approval_kind") != "mcp_tool_call":
        return await fill_in(params, turn.listener)
    activity = turn.events.claim_call_to(params["serverName"])
    if await turn.listener.approve(activity, True):
        return {"action": "accept", "content": {}}
    turn.events.declined.add(activity.id)
    return {"action": "decline"}


async def _put_questions(params: Json, turn: Turn[CodexEvents]) -> Json:
    answers = {}
    for asked in params["questions"]:
        options = [option["label"] for option in asked.get("options") or ()]
        if chosen := await turn.listener.choose(
            Choice(question=asked["question"], options=options)
        ):
            answers[asked["id"]] = {"answers": list(chosen)}
    return {"answers": answers}


def _decision(allowed: bool) -> Json:
    return {"decision": "accept" if allowed else "decline"}


REQUESTS: dict[str, tuple[Answer, Json]] = {
    "item/commandExecution/requestApproval": (_approve_command, _decision(False)),
    "item/fileChange/requestApproval": (_approve_patch, _decision(False)),
    "mcpServer/elicitation/request": (_elicit, {"action": "decline"}),
    "item/tool/requestUserInput": (_put_questions, {"answers": {}}),
}
"""By method: how it is answered, and the reply when there is nobody to ask."""

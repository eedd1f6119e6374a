"""Reads the notifications of one Codex turn. No I/O."""

import shlex
from pathlib import Path

from ally_protos.v1.turn_pb2 import (
    OUTCOME_DECLINED,
    OUTCOME_FAILED,
    OUTCOME_SUCCEEDED,
    STATUS_ABORTED,
    STATUS_COMPLETED,
    STATUS_ERROR,
    Activity,
)

from ..base import Ending, Listener, todo
from ..lines import Json

OUTCOMES = {"declined": OUTCOME_DECLINED, "failed": OUTCOME_FAILED}


class CodexEvents:
    def __init__(self, listener: Listener, thread: str, cwd: Path, mcp_servers: Json) -> None:
        self._listener = listener
        self._thread = thread
        self.cwd = cwd
        self.mcp_servers = mcp_servers
        """The settings of each, as the user has them."""
        self.running: dict[str, Json] = {}
        """The items of the tools that have not ended."""
        self.declined: set[str] = set()
        self._claimed: set[str] = set()

    def feed(self, method: str, params: Json) -> None:
        """Sub-agents have threads of their own. Their tools count; their words do not."""
        main_thread = params.get("threadId") == self._thread
        item = params.get("item") or {}
        match method, item.get("type"):
            case "item/agentMessage/delta", _ if main_thread:
                self._listener.text(f"{params['turnId']}:{params['itemId']}", params["delta"])
            case "item/completed", "agentMessage" if main_thread:
                self._listener.settle(f"{params['turnId']}:{item['id']}", item["text"])
            case "item/started", "reasoning" if main_thread:
                self._listener.thinking("")
            case "turn/plan/updated", _ if main_thread:
                self._listener.todos([todo(it["step"], it["status"]) for it in params["plan"]])
            case "item/started", _ if activity := describe(item):
                self.running[activity.id] = item
                self._listener.activity(activity)
            case "item/completed", _ if item["id"] in self.running:
                del self.running[item["id"]]
                self._finish(item)

    def claim_call_to(self, server: str) -> Json:
        """The oldest MCP call not yet asked about. A request for approval names only its server."""
        for item in self.running.values():
            if item.get("server") == server and item["id"] not in self._claimed:
                self._claimed.add(item["id"])
                return item
        return {}

    def _finish(self, item: Json) -> None:
        activity = describe(item)
        assert activity
        status = "declined" if activity.id in self.declined else item.get("status", "")
        activity.outcome = OUTCOMES.get(status, OUTCOME_SUCCEEDED)
        if item.get("exitCode") is not None and activity.outcome != OUTCOME_DECLINED:
            activity.exit_code = item["exitCode"]
        activity.output = item.get("aggregatedOutput") or ""
        self._listener.activity(activity)


def describe(item: Json) -> Activity | None:
    """None for an item that is not the use of a tool."""
    activity = Activity(id=item["id"])
    match item["type"]:
        case "commandExecution":
            activity.kind, activity.tool = Activity.KIND_COMMAND, "exec_command"
            activity.subject = without_shell(item["command"])
        case "fileChange":
            activity.kind, activity.tool = Activity.KIND_EDIT, "apply_patch"
            for change in item["changes"]:
                activity.paths.extend(
                    filter(None, (change["path"], change["kind"].get("move_path")))
                )
            activity.subject = ", ".join(activity.paths)
        case "imageView":
            activity.kind, activity.tool = Activity.KIND_READ, "view_image"
            activity.subject = item["path"]
        case "mcpToolCall":
            activity.tool = f"mcp__{item['server']}__{item['tool']}"
            if isinstance(arguments := item.get("arguments"), dict):
                activity.subject = str(arguments.get("taskId") or arguments.get("query", ""))
        case "collabAgentToolCall" | "dynamicToolCall":
            activity.tool = item["tool"]
        case _:
            return None
    return activity


def without_shell(command: str) -> str:
    """The command as the model wrote it. Codex reports it as `/bin/bash -lc 'COMMAND'`."""
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    return words[2] if len(words) == 3 and words[1] in ("-lc", "-c") else command


def ending_of(turn: Json) -> Ending:
    match turn["status"]:
        case "completed":
            return Ending(STATUS_COMPLETED)
        case "interrupted":
            return Ending(STATUS_ABORTED)
    return Ending(STATUS_ERROR, (turn.get("error") or {}).get("message", ""))

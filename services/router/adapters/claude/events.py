"""Reads what Claude Code prints during one prompt. No I/O."""

import re

from ally_protos.v1.turn_pb2 import (
    OUTCOME_DECLINED,
    OUTCOME_FAILED,
    OUTCOME_SUCCEEDED,
    STATUS_ABORTED,
    STATUS_COMPLETED,
    STATUS_ERROR,
    Activity,
)

from ..base import Ending, Listener, todos_of
from ..lines import Json

KINDS = {
    "Bash": Activity.KIND_COMMAND,
    "PowerShell": Activity.KIND_COMMAND,
    "Edit": Activity.KIND_EDIT,
    "Write": Activity.KIND_EDIT,
    "NotebookEdit": Activity.KIND_EDIT,
    "Read": Activity.KIND_READ,
    "Glob": Activity.KIND_READ,
    "Grep": Activity.KIND_READ,
}
SUBJECT_KEYS = (
    "command",
    "file_path",
    "notebook_path",
    "pattern",
    "url",
    "skill",
    "taskId",
    "query",
    "description",
)
EXIT_CODE = re.compile(r"Exit code (\d{1,9})\b")


class ClaudeEvents:
    def __init__(self, listener: Listener, prefix: str) -> None:
        self._listener = listener
        self._prefix = prefix
        self._lists: dict[str, Json] = {}
        """The arguments of each call that writes the to-do list."""
        self._passages = 0
        self._streaming = False
        self._running: dict[str, Activity] = {}
        self._declined: set[str] = set()
        self.began_planning = False
        self.presented: set[str] = set()
        """The calls that handed over a plan. They are refused only so that it stays unapproved."""

    def feed(self, line: Json) -> None:
        main_thread = not line.get("parent_tool_use_id")
        match line.get("type"):
            case "stream_event" if main_thread:
                self._stream(line["event"])
            case "assistant" if not _is_synthetic(line):
                for block in line["message"]["content"]:
                    if block["type"] == "tool_use":
                        self._start(describe(block["id"], block["name"], block["input"]))
                        if block["name"] == "TodoWrite" and main_thread:
                            self._lists[block["id"]] = block["input"]
                    elif block["type"] == "text" and main_thread:
                        self._settle(block["text"])
            case "user" if isinstance(content := line["message"]["content"], list):
                for block in content:
                    if block["type"] == "tool_result":
                        self._finish(block)

    def decline(self, tool_use_id: str) -> None:
        self._declined.add(tool_use_id)

    def _stream(self, event: Json) -> None:
        match event:
            case {"type": "content_block_start", "content_block": {"type": "text"}}:
                self._passages += 1
                self._streaming = True
            case {"delta": {"type": "text_delta", "text": str(text)}}:
                self._listener.text(self._passage, text)
            case {"delta": {"type": "thinking_delta", "thinking": str(text)}} if text:
                self._listener.thinking(text)

    def _settle(self, text: str) -> None:
        if not self._streaming:
            self._passages += 1
        self._streaming = False
        self._listener.settle(self._passage, text)

    @property
    def _passage(self) -> str:
        return f"{self._prefix}:{self._passages}"

    def _start(self, activity: Activity) -> None:
        self._running[activity.id] = activity
        self._listener.activity(activity)

    def _finish(self, result: Json) -> None:
        if not (started := self._running.pop(result["tool_use_id"], None)):
            return
        activity = Activity()
        activity.CopyFrom(started)
        if activity.id in self._declined:
            activity.outcome = OUTCOME_DECLINED
        elif result.get("is_error"):
            activity.outcome = OUTCOME_FAILED
            if code := EXIT_CODE.match(str(result.get("content"))):
                activity.exit_code = int(code[1])
        else:
            activity.outcome = OUTCOME_SUCCEEDED
        if activity.kind == Activity.KIND_COMMAND:
            activity.output = _printed(result.get("content"))
        if activity.id in self.presented:
            activity.outcome = OUTCOME_SUCCEEDED
        self._listener.activity(activity)
        if activity.id in self._lists and activity.outcome == OUTCOME_SUCCEEDED:
            self._listener.todos(todos_of(self._lists[activity.id].get("todos")))


def _printed(content: object) -> str:
    blocks = content if isinstance(content, list) else [{"text": content or ""}]
    text = "\n".join(str(block.get("text", "")) for block in blocks)
    return EXIT_CODE.sub("", text, count=1).lstrip("\n") if EXIT_CODE.match(text) else text


def describe(tool_use_id: str, tool: str, arguments: object) -> Activity:
    named = arguments if isinstance(arguments, dict) else {}
    subject = next((named[key] for key in SUBJECT_KEYS if isinstance(named.get(key), str)), "")
    kind = KINDS.get(tool, Activity.KIND_OTHER)
    paths = [subject] if subject and kind == Activity.KIND_EDIT else []
    return Activity(id=tool_use_id, kind=kind, tool=tool, subject=subject, paths=paths)


def ending_of(result: Json) -> Ending:
    """`subtype` is no guide: it says "success" for a failed model call."""
    reason = result.get("terminal_reason") or ""
    if reason.startswith("aborted"):
        return Ending(STATUS_ABORTED)
    if result.get("is_error"):
        detail = result.get("result") or "; ".join(result.get("errors", ())) or reason
        return Ending(STATUS_ERROR, detail)
    return Ending(STATUS_COMPLETED)


def _is_synthetic(line: Json) -> bool:
    """The CLI words its own errors as if the model had said them."""
    return bool(line.get("error")) or line["message"].get("model") == "<synthetic>"

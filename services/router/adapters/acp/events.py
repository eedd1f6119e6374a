"""Reads the session updates of one ACP prompt. No I/O."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from ally_protos.v1.turn_pb2 import (
    OUTCOME_DECLINED,
    OUTCOME_FAILED,
    OUTCOME_RUNNING,
    OUTCOME_SUCCEEDED,
    STATUS_ABORTED,
    STATUS_COMPLETED,
    STATUS_ERROR,
    Activity,
    Outcome,
)

from ..base import Ending, Listener, todos_of
from ..lines import Json

KINDS = {
    "execute": Activity.KIND_COMMAND,
    "edit": Activity.KIND_EDIT,
    "delete": Activity.KIND_EDIT,
    "move": Activity.KIND_EDIT,
    "read": Activity.KIND_READ,
    "search": Activity.KIND_READ,
    # A call with no kind, such as a sub-agent's, is looked up by its name.
    "bash": Activity.KIND_COMMAND,
    "write": Activity.KIND_EDIT,
}
OUTCOMES = {"completed": OUTCOME_SUCCEEDED, "failed": OUTCOME_FAILED}
SUBJECT_KEYS = (
    "command",
    "pattern",
    "path",
    "filePath",
    "file_path",
    "url",
    "skill",
    "taskId",
    "query",
    "description",
)
ASKING = re.compile(r"^Requesting approval to (?:Approve .*)?")
"""Kimi Code's words around what it asks about."""
EXIT_CODE = re.compile(r"exit code:? (\d{1,9})\W*$", re.IGNORECASE)


@dataclass
class ReportedCall:
    """ACP reports a call in pieces, each of which replaces the fields that it names."""

    name: str
    """The first title. Later ones are sentences."""
    fields: Json = field(default_factory=dict)
    declined: bool = False
    summary: str = ""
    """What a permission request shows, which can come before the arguments do."""
    reported: Outcome.ValueType | None = None

    @classmethod
    def named(cls, update: Json) -> ReportedCall:
        return cls(update.get("title") or "tool")

    def merge(self, update: Json) -> None:
        self.fields.update({key: value for key, value in update.items() if value is not None})

    @property
    def arguments(self) -> Json:
        return _arguments(self.fields)

    def describe(self) -> Activity:
        fields, arguments = self.fields, self.arguments
        kind = KINDS.get(fields.get("kind", self.name.lower()), Activity.KIND_OTHER)
        named = [arguments[key] for key in SUBJECT_KEYS if isinstance(arguments.get(key), str)]
        located = [location["path"] for location in fields.get("locations", ())]
        activity = Activity(id=fields["toolCallId"], kind=kind, tool=self.name)
        if kind == Activity.KIND_EDIT:
            activity.paths.extend(located or named[:1])
            activity.subject = ", ".join(activity.paths)
        else:
            located = [] if kind == Activity.KIND_COMMAND else located  # That is where it runs.
            activity.subject = next(iter(named + located), self.summary)
        activity.outcome = OUTCOMES.get(fields.get("status", ""), OUTCOME_RUNNING)
        if activity.outcome and self.declined:
            activity.outcome = OUTCOME_DECLINED
        failed_command = activity.outcome == OUTCOME_FAILED and kind == Activity.KIND_COMMAND
        if failed_command and (code := EXIT_CODE.search(str(fields.get("rawOutput"))[-100:])):
            activity.exit_code = int(code[1])
        if activity.outcome and kind == Activity.KIND_COMMAND:
            activity.output = _text_in(fields.get("content")) or str(_raw_text(fields))
        match fields.get("rawOutput"):
            case {"metadata": {"exit": int(status)}} if 0 < status < 2**31:
                # To some agents, a command that ran at all has completed.
                activity.outcome, activity.exit_code = OUTCOME_FAILED, status
        return activity


class AcpEvents:
    def __init__(self, listener: Listener, prefix: str, answers_have_ids: bool) -> None:
        self._listener = listener
        self._prefix = prefix
        self._answers_have_ids = answers_have_ids
        self._calls: dict[str, ReportedCall] = {}
        self._passages: set[str] = set()

    @property
    def has_output(self) -> bool:
        return bool(self._calls or self._passages)

    def feed(self, update: Json) -> None:
        match update["sessionUpdate"], update.get("content"):
            case "agent_message_chunk", {"text": str(text)}:
                if message_id := update.get("messageId"):
                    self._say(f"{self._prefix}:{message_id}", text)
                elif not self._answers_have_ids:
                    self._say(f"{self._prefix}#{len(self._calls)}", text)
            case "agent_thought_chunk", {"text": str(text)} if text:
                self._listener.thinking(text)
            case "tool_call" | "tool_call_update", _:
                call = self._calls.setdefault(update["toolCallId"], ReportedCall.named(update))
                call.merge(update)
                self._report(call)
            case "plan", _:
                self._listener.todos(todos_of(update["entries"]))

    def lacks_command(self, update: Json) -> bool:
        """A permission request can overtake the update that has the command's folder."""
        call = self._calls.get(update["toolCallId"])
        return "command" in _arguments(update) and not (call and "command" in call.arguments)

    def asked_about(self, update: Json) -> ReportedCall:
        """The call of a permission request. A sub-agent's is never heard of before or after."""
        call = self._calls.get(update["toolCallId"]) or ReportedCall.named(update)
        # The request adds to what is known: its arguments may be few, or about something else.
        arguments = (call.arguments or _streamed(call)) | _arguments(update)
        call.merge({key: value for key, value in update.items() if value} | {"rawInput": arguments})
        call.summary = ASKING.sub("", _text_in(update.get("content")))
        return call

    def withdraw_text(self) -> None:
        while self._passages:
            self._listener.settle(self._passages.pop(), "")

    def _say(self, passage: str, text: str) -> None:
        self._passages.add(passage)
        self._listener.text(passage, text)

    def _report(self, call: ReportedCall) -> None:
        activity = call.describe()
        known = activity.subject or activity.outcome or call.fields.get("rawInput")
        if known and call.reported != activity.outcome:
            call.reported = activity.outcome
            self._listener.activity(activity)
            # Some agents send no `plan`, so their list is read from the call that writes it.
            if call.name == "todowrite" and activity.outcome == OUTCOME_SUCCEEDED:
                self._listener.todos(todos_of(call.arguments.get("todos")))


def _text_in(content: list[Json] | None) -> str:
    return next(filter(None, (it.get("content", {}).get("text") for it in content or ())), "")


def _raw_text(fields: Json) -> object:
    raw = fields.get("rawOutput") or ""
    return raw.get("output", "") if isinstance(raw, dict) else raw


def _arguments(fields: Json) -> Json:
    return raw if isinstance(raw := fields.get("rawInput"), dict) else {}


def _streamed(call: ReportedCall) -> Json:
    """Until a call is allowed, Kimi Code gives its arguments only as the text of its content."""
    match call.fields.get("content"):
        case [{"content": {"text": str(text)}}]:
            with suppress(orjson.JSONDecodeError):
                return _arguments({"rawInput": orjson.loads(text)})
    return {}


def ending_of(response: Json) -> Ending:
    if error := response.get("error"):
        return Ending(STATUS_ERROR, str(error.get("message", "")))
    match reason := (response.get("result") or {}).get("stopReason"):
        case "end_turn":
            return Ending(STATUS_COMPLETED)
        case "cancelled":
            return Ending(STATUS_ABORTED)
    return Ending(STATUS_ERROR, f"The agent stopped early ({reason}).")

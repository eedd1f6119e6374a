"""The view for programs: one object on each line of stdout. docs/commands.md is its contract."""

import json
from typing import Any

from ally_protos.v1.console_pb2 import SessionState
from ally_protos.v1.model_pb2 import Usage
from ally_protos.v1.turn_pb2 import (
    STATUS_COMPLETED,
    Activity,
    Approval,
    Changes,
    FileChange,
    Outcome,
    Question,
    Status,
    TurnEvent,
    TurnResult,
)

from ...common.errors import AllyError
from ...common.verification import verification_word
from . import wording
from .output import Output

Json = dict[str, Any]


class JsonView:
    def __init__(self, stdout: Output, stderr: Output) -> None:
        self._stdout = stdout
        self._stderr = stderr
        self._session = ""

    def status(self, text: str) -> None:
        pass

    def rest(self) -> None:
        pass

    def note(self, text: str) -> None:
        self._stderr.line(wording.harmless(text), "dim")

    def say(self, text: str) -> None:
        self._stdout.line(text)

    def fail(self, error: AllyError) -> None:
        self._stderr.line(wording.harmless(f"Error: {error.message}"), "red")

    def begin(self, session: SessionState) -> None:
        self._session = session.session

    def show(self, event: TurnEvent) -> None:
        if kind := event.WhichOneof("kind"):
            self.say(json.dumps({"type": kind, **event_fields(event, self._session)}))

    def end(self, result: TurnResult, seconds: float) -> None:
        self.say(json.dumps({"type": "result", **result_fields(result)}))


def event_fields(event: TurnEvent, session: str) -> Json:
    match event.WhichOneof("kind"):
        case "started":
            names = fields(event.started, "harness", "harness_name", "provider", "model")
            return {"session": session, **names}
        case "text":
            return fields(event.text, "block", "text", "replace")
        case "activity":
            return activity_fields(event.activity)
        case "question":
            return question_fields(event.question)
        case "changed":
            return changes_fields(event.changed)
        case "todos":
            return {"items": [fields(it, "content", "status") for it in event.todos.items]}
    return {"text": event.thinking or event.notice or event.plan}


def activity_fields(activity: Activity) -> Json:
    return {
        **fields(activity, "id", "tool", "subject"),
        "kind": wording.enum_word(Activity.Kind.Name(activity.kind), "KIND_"),
        "paths": list(activity.paths),
        "outcome": wording.enum_word(Outcome.Name(activity.outcome), "OUTCOME_"),
        "exit_code": activity.exit_code if activity.HasField("exit_code") else None,
        "output": activity.output,
        "delegate": activity.delegate or None,
    }


def changes_fields(changes: Changes) -> Json:
    files = [
        fields(it, "path", "kind", "added", "removed")
        | ({"old_path": it.old_path} if it.old_path else {})
        for it in changes.files
    ]
    return {"changes": files, "change_count": changes.count}


def question_fields(question: Question) -> Json:
    if question.HasField("approval"):
        details = approval_fields(question.approval)
    else:
        details = fields(question.choice, "question", "multiple")
        options, descriptions = question.choice.options, question.choice.descriptions
        details["options"] = list(options)
        details["descriptions"] = [*descriptions, *[""] * len(options)][: len(options)]
    asker = {"agent": question.agent, "task": question.task or None}
    return {"id": question.id, "kind": question.WhichOneof("kind"), **asker, **details}


def approval_fields(approval: Approval) -> Json:
    changes = [
        {
            "verb": wording.enum_word(FileChange.Verb.Name(change.verb), "VERB_"),
            "path": change.path,
            "new_path": change.new_path or None,
            "diff": change.diff,
        }
        for change in approval.changes
    ]
    return {
        **fields(approval, "tool", "subject"),
        "action": wording.enum_word(Activity.Kind.Name(approval.kind), "KIND_"),
        "changes": changes,
        "arguments_json": approval.arguments_json or None,
        "note": approval.note or None,
        "always": approval.always or None,
    }


def result_fields(result: TurnResult) -> Json:
    found = {
        "status": wording.enum_word(Status.Name(result.status), "STATUS_"),
        "text": result.text,
        "session": result.session or None,
        "turn": result.turn or None,
        "harness": result.harness or None,
        "provider": result.provider or None,
        "model": result.model or None,
        "lane": wording.lane(result.lane),
        "lane_reason": result.lane_reason or None,
        "warm": result.warm,
        "verification": verification_word(result.verification),
        "verification_reason": result.verification_note.reason or None,
        "changed_tests": list(result.verification_note.changed_tests),
        "changed_test_count": result.verification_note.changed_test_count,
        **changes_fields(result.changes),
        **({} if result.HasField("changes") else {"change_count": None}),
        "denials": list(result.denials),
        "usage": usage_fields(result.usage),
    }
    if result.status == STATUS_COMPLETED:
        return found
    return {**found, "error": fields(result.failure, "code", "message")}


def usage_fields(usage: Usage) -> Json:
    return fields(usage, "input", "output", "cache_read", "cache_write")


def fields(message: object, *names: str) -> Json:
    return {name: getattr(message, name) for name in names}

"""A round of checks, for a person and for a program. docs/checks.md is the latter's contract."""

import time

from ally_protos.v1.project_ops_pb2 import CheckEnded, CheckEvent, CheckPlan, ListedTask

from .json_view import Json, fields
from .view import View
from .wording import age, duration, harmless, one_line

VERDICTS = {"passed": "Passed.", "failed": "Failed.", "stale": "Stale.", "pending": "Not checked."}
ENDINGS = {"timed-out": "out of time", "unavailable": "could not start"}
MAX_NAMED = 8


class CheckText:
    def __init__(self, view: View, *, is_list: bool) -> None:
        self._view = view
        self._is_list = is_list
        self._running: list[str] = []
        self._left = 0

    def show(self, event: CheckEvent) -> None:
        view = self._view
        match event.WhichOneof("kind"):
            case "plan":
                self._left = len(event.plan.tasks)
                self._show_plan(event.plan)
            case "started":
                self._running.append(event.started)
            case "ended":
                self._left -= 1
                self._running = [it for it in self._running if it != event.ended.receipt.task]
                view.say(harmless(_ending(event.ended)))
            case "verdict":
                lines = event.verdict.explanation, VERDICTS[event.verdict.verdict]
                view.say(harmless("\n".join(filter(None, lines))))
        if self._running:
            view.status(one_line(f"{', '.join(self._running)} ({self._left} left)"))

    def _show_plan(self, plan: CheckPlan) -> None:
        manual = [it.task for it in plan.left_out if it.manual]
        if self._is_list:
            self._view.say(harmless("\n".join(_listing(plan))))
        elif manual:
            more = f" and {len(manual) - MAX_NAMED} more" if len(manual) > MAX_NAMED else ""
            names = ", ".join(manual[:MAX_NAMED])
            self._view.note(f"Not planned (--list says why): {names}{more}")
        for note in plan.notes:
            self._view.note(note)


def _listing(plan: CheckPlan) -> list[str]:
    def entry(it: ListedTask) -> str:
        reused = " It has passed on these files, so it would not run again." * it.unchanged
        return f"  {it.task} ({it.purpose}): {one_line(it.command)}\n      {it.why}.{reused}"

    count = plan.changed_files
    changed = "Everything counts as changed." if plan.everything else f"Changed files: {count}."
    lines = [changed, "Planned:" if plan.tasks else "Nothing is planned."]
    lines += map(entry, plan.tasks)
    lines += ["Not planned:", *map(entry, plan.left_out)] if plan.left_out else []
    return [*lines, *plan.diagnostics]


def _ending(ended: CheckEnded) -> str:
    receipt = ended.receipt
    if ended.reused:
        when = age(time.time() - receipt.started_ms / 1000)
        return f"✓ {receipt.task} (passed on these files {when})"
    if receipt.outcome == "skipped":
        return f"· {receipt.task} (skipped, as a task that it needs did not succeed)"
    line = f"{receipt.task} ({duration(receipt.seconds)}"
    if receipt.outcome != "succeeded":
        ending = f"exit {receipt.exit_code}" if receipt.outcome == "failed" else receipt.outcome
        mark = "✗" if receipt.outcome in ("failed", "timed-out") else "?"
        return f"{ended.output.rstrip()}\n{mark} {line}, {ENDINGS.get(ending, ending)})".lstrip(
            "\n"
        )
    if changed := ", ".join(receipt.changed_while_running):
        return f"? {line}, but {changed} changed meanwhile)"
    return f"? {line}, but it ran no test)" if receipt.ran_no_tests else f"✓ {line})"


def event_fields(event: CheckEvent) -> Json:
    plan, receipt = event.plan, event.ended.receipt
    match event.WhichOneof("kind"):
        case "plan":
            return {
                "type": "plan",
                **fields(plan, "changed_files", "everything"),
                "tasks": [it.task for it in plan.tasks],
                "manual_tasks": [it.task for it in plan.left_out if it.manual],
                "planned": list(map(listed_fields, plan.tasks)),
                "left_out": list(map(listed_fields, plan.left_out)),
                "diagnostics": list(plan.diagnostics),
                "notes": list(plan.notes),
            }
        case "started":
            return {"type": "started", "task": event.started}
        case "ended":
            return {
                "type": "receipt",
                **fields(receipt, "task", "outcome", "seconds", "ran_no_tests"),
                **fields(event.ended, "output", "reused"),
                "exit_code": receipt.exit_code if receipt.HasField("exit_code") else None,
                "changed_while_running": list(receipt.changed_while_running),
            }
    found = fields(event.verdict, "verdict", "explanation")
    return {"type": "verdict", **found, "reasons": list(event.verdict.reasons)}


def listed_fields(task: ListedTask) -> Json:
    return fields(task, "task", "purpose", "command", "why", "unchanged")

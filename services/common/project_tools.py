"""The tools that every harness is offered for a project's checks. project_ops carries them out."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from .tool_schemas import Arguments

MAX_WAIT_MS = 50_000
"""Under the minute after which MCP clients commonly give up on a call."""

GUIDANCE = (
    "To verify changes to the project, call task_plan, then task_run for each of its tasks in "
    "order, then verification_gate. Report work as verified only if the gate says passed: checks "
    "that you run in a shell leave no receipt. If a task is still running, use task_collect; do "
    "not run it again."
)

Name = Annotated[str, Meta(min_length=1, max_length=1024)]
Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
WaitMs = Annotated[int, Meta(ge=1, le=MAX_WAIT_MS)]
Goal = Literal["verify", "build", "all"]
Paths = Annotated[list[Name], Meta(max_length=10_000)]


class Doctor(Arguments):
    """Says whether project checks can run here."""


class TaskList(Arguments):
    """Lists the tasks that the project declares, or those of one workspace."""

    workspace: str = ""


class TaskPlan(Arguments):
    """Lists the checks that the changed files call for, in order. Changes are found for you;
    changedFiles only adds to them, and "." adds the whole project."""

    goal: Goal = "verify"
    changed_files: Paths = []


class TaskRun(Arguments):
    """Runs a declared task, and returns its output and receipt. A long one goes on as a job."""

    task_id: Name
    manifest_digest: Digest
    mode: Literal["foreground", "background", "auto"] = "foreground"
    wait_ms: WaitMs = 3000


class TaskCollect(Arguments):
    """Returns the new output and the receipt of a task, after waiting up to waitMs for its end."""

    receipt_id: Name
    wait_ms: WaitMs = 1


class VerificationGate(Arguments):
    """Says whether the receipts prove a plan: passed, failed, stale or pending. It uses
    each task's newest, so receiptIds is optional."""

    plan_digest: Digest
    goal: Goal = "verify"
    changed_files: Paths = []
    receipt_ids: Annotated[list[Name], Meta(max_length=20_000)] | msgspec.UnsetType = msgspec.UNSET


class CapabilitySearch(Arguments):
    """Finds project tasks and tools by one word."""

    query: Annotated[str, Meta(max_length=256, pattern=r"\S")]
    limit: Annotated[int, Meta(ge=1, le=10)] = 5


TOOLS: dict[str, type[Arguments]] = {
    "doctor": Doctor,
    "task_list": TaskList,
    "task_plan": TaskPlan,
    "task_run": TaskRun,
    "task_collect": TaskCollect,
    "verification_gate": VerificationGate,
    "capability_search": CapabilitySearch,
}

"""The tools that every harness is offered for a project's checks. project_ops carries them out."""

from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

SERVER = "ally"
"""The name under which a CLI knows them as MCP tools."""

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


class Arguments(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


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
    """Says whether the receipts prove a plan: passed, failed, stale or pending. Without
    receiptIds it uses each task's newest."""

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

_SHOWN = ("type", "enum", "items")


@cache
def described() -> list[tuple[str, str, dict[str, Any]]]:
    """The name, description and schema of each. Without bounds, as every request pays for them."""
    tools = []
    for name, arguments in TOOLS.items():
        full = msgspec.json.schema(arguments)["$defs"][arguments.__name__]
        properties = {key: _brief(value) for key, value in full["properties"].items()}
        schema = {"type": "object", "properties": properties, "required": full["required"]}
        tools.append((name, " ".join(full["description"].split()), schema))
    return tools


def _brief(schema: dict[str, Any]) -> dict[str, Any]:
    shown: dict[str, Any] = {"type": "string"} | {k: schema[k] for k in _SHOWN if k in schema}
    return shown | ({"items": _brief(shown["items"])} if "items" in shown else {})


def is_ours(tool: str) -> bool:
    """By the name that a CLI gives it."""
    return tool.removeprefix(f"mcp__{SERVER}__") in TOOLS and tool not in TOOLS

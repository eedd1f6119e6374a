"""Whether the evidence for a plan is complete."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ally_protos.v1.receipt_pb2 import Receipt

from ..discovery.declaration import FILE
from ..discovery.project import Project
from ..discovery.tasks import Task
from ..workspace.tree import printable
from .evidence import FAILURES
from .planning import Plan

REASONS = {
    "unsuccessful-receipt": "failed",
    "broken-manifest": "failed",
    "plan-digest-mismatch": "stale",
    "manifest-changed": "stale",
    "execution-evidence-stale": "stale",
    "declaration-changed": "pending",
    "discovery-incomplete": "pending",
    "no-required-tasks": "pending",
    "no-result": "pending",
    "missing-receipt": "pending",
    "running-receipt": "pending",
    "no-test": "pending",
}
"""The verdict that each reason code leads to. The first that applies decides."""

MAX_EXPLAINED = 4
_NO_RESULT = {"declined": "was not approved", "aborted": "was stopped"}


class Fault(NamedTuple):
    reason: str
    sentence: str
    task: str = ""


@dataclass(frozen=True)
class Judgement:
    faults: list[Fault] = field(default_factory=list)

    @property
    def reasons(self) -> list[str]:
        return [reason for reason in REASONS if any(it.reason == reason for it in self.faults)]

    @property
    def verdict(self) -> str:
        return next((REASONS[reason] for reason in self.reasons), "passed")

    @property
    def explanation(self) -> str:
        faults = sorted(self.faults, key=lambda it: list(REASONS).index(it.reason))
        if self.verdict == "failed":  # What was skipped for a failure needs no word of its own.
            faults = [it for it in faults if it.reason != "missing-receipt"]
        more = [f"And {len(faults) - MAX_EXPLAINED} more."] if len(faults) > MAX_EXPLAINED else []
        return printable(" ".join([*(it.sentence for it in faults[:MAX_EXPLAINED]), *more]))

    def tasks(self, *reasons: str) -> list[str]:
        return [it.task for it in self.faults if it.task and it.reason in reasons]


class Gate:
    def __init__(self, session: str, receipts: Mapping[str, Receipt]) -> None:
        self._session = session
        self._receipts = receipts

    def receipt(self, task: Task) -> Receipt | None:
        return self._receipts.get(printable(task.id))

    def fault(self, project: Project, task: Task) -> Fault | None:
        """Why its newest receipt does not prove that it succeeds on the project as it is now."""
        found = self._problem(project, task)
        return found and Fault(found[0], f"{task.id} {found[1]}.", task.id)

    def judge(self, plan: Plan) -> Judgement:
        faults = [it for step in plan.steps if (it := self.fault(step.project, step.task))]
        changed = {path for part in plan.parts for path in part.changed}
        for path, code, message in plan.problems:
            is_broken = path in changed and code == "invalid-manifest"
            faults.append(
                Fault("broken-manifest" if is_broken else "discovery-incomplete", message)
            )
        faults += (Fault("declaration-changed", unaccepted(root)) for root in plan.unaccepted)
        if plan.steps:
            faults += (Fault("no-test", sentence) for sentence in self._untested(plan))
        elif not plan.problems:
            faults.append(Fault("no-required-tasks", _why_empty(plan)))
        return Judgement(faults)

    def _problem(self, project: Project, task: Task) -> tuple[str, str] | None:
        receipt = self.receipt(task) or Receipt()
        is_same_task = receipt.manifest_digest == task.digest
        is_current = is_same_task and receipt.source_digest == project.source_digest(task)
        # What another session found on other files says nothing of this one's work.
        if not (is_current or (receipt.id and receipt.session == self._session)):
            return "missing-receipt", "has not been run"
        touched = _some(receipt.changed_while_running)
        if receipt.outcome in FAILURES:
            ending = "failed" if receipt.outcome == "failed" else "ran out of time"
            since = "" if is_current else ", and has not been run since files changed"
            return "unsuccessful-receipt", ending + (
                f", and changed {touched}" if touched else since
            )
        if receipt.outcome == "running":
            return "running-receipt", "is still running"
        if receipt.outcome != "succeeded":
            return "no-result", _NO_RESULT.get(receipt.outcome, f"could not start: {receipt.cause}")
        if touched:
            remedy = "Run it again. Ignore a check's output in git, or give the check `copy = true`"
            return "execution-evidence-stale", f"passed, but {touched} changed meanwhile. {remedy}"
        if not is_same_task:
            return "manifest-changed", "was defined anew after it passed"
        return None if is_current else ("execution-evidence-stale", "passed on older files")

    def _untested(self, plan: Plan) -> Iterator[str]:
        tests, empty = defaultdict(list), []
        for project, task, *_ in plan.steps:
            receipt = self.receipt(task)
            if receipt and receipt.ran_no_tests and not self.fault(project, task):
                empty.append(task.id)
            elif task.purpose == "test":
                tests[project].append(task)
        remedy = f"Declare one in {FILE}; `ally check --init` proposes it."
        for project, changed in plan.parts:
            if changed and not tests[project]:
                where = f" in {project.snapshot.root}" if len(plan.parts) > 1 else ""
                why = f"{_some(empty)} found no test to run" if empty else "lints verify nothing"
                yield f"No test covers the changes{where}, and {why}. {remedy}"
            elif bare := project.untested(changed, tests[project]):
                yield f"No test covers {_some(bare)}. {remedy}"


def unaccepted(root: Path) -> str:
    return (
        f"{root / FILE} was changed while an agent could write it. Read it, and then run "
        "`ally check --accept` in that folder, or put it back."
    )


def _why_empty(plan: Plan) -> str:
    if not plan.changed_files:
        return "No changes, so there is nothing to check. --all runs every check."
    if plan.manual:
        return f"Each check is manual, such as {plan.manual[0]}. `ally check --list` says why."
    if plan.left_out:
        return f"No check depends on the changed files. `paths` in {FILE} can say that one does."
    return f"The project has no check that Ally knows. Declare some in {FILE}; see docs/checks.md."


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:3]) + (" and more" if len(items) > 3 else "")

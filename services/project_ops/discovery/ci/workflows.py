"""The steps that GitHub Actions would run on Linux for a change."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import yaml

from ...workspace.tree import NO_FOLDER
from ..manifests import Manifests, load_yaml, tolerantly
from .expressions import UNKNOWN, Context, holds, render
from .matrix import Run, runs_of, without_versions

FOLDER = ".github/workflows"
ACTIONS = {
    "golangci/golangci-lint-action": "golangci-lint run",
    "pre-commit/action": "pre-commit run --all-files",
    "astral-sh/ruff-action": "ruff {args}",
    "psf/black": "black --check .",
}
"""The actions that only run a checker, and its command."""

DELEGATED = "its steps are not in this project"

_ELSEWHERE = re.compile(r"windows|macos|-arm\b", re.IGNORECASE)


class CiStep(NamedTuple):
    job: str
    """With its workflow, as in `ci.yml, job test`."""
    script: str
    folder: str = ""
    variables: tuple[tuple[str, str], ...] = ()
    paths: tuple[str, ...] = ()
    """If any, the workflow runs only when one of them changes."""
    obstacle: str = ""
    """Why it cannot be run here, if so."""
    is_for_pull_requests: bool = True
    has_artifacts: bool = False
    """Its job has downloaded what other jobs made."""


class _Written(msgspec.Struct, rename="kebab"):
    """What a workflow, a job and a step can all have."""

    condition: str = msgspec.field(default="true", name="if")
    continue_on_error: str = "false"
    uses: str = ""
    inputs: dict[str, Any] = msgspec.field(default={}, name="with")
    env: dict[str, Any] = {}
    defaults: dict[str, dict[str, str]] = {}


class _Step(_Written):
    run: str = ""
    shell: str = ""
    working_directory: str = ""


class _Job(_Written):
    runs_on: str | list[str] | dict[str, str | list[str]] = ""
    environment: Any = None
    services: Any = None
    strategy: dict[str, Any] = {}
    steps: list[Any] = []


class _Workflow(_Written):
    on: Any = ""
    jobs: dict[str, Any] = {}


def steps(manifests: Manifests) -> list[CiStep]:
    """A workflow that cannot be read is passed over, as it holds no task."""
    reader = Manifests(manifests.snapshot)
    names = manifests.snapshot.folders.get(FOLDER, NO_FOLDER).hashes
    texts = (
        (name, reader.text(f"{FOLDER}/{name}") or "")
        for name in names
        if name.endswith((".yml", ".yaml"))
    )
    return _steps_in(tuple(texts))


@lru_cache(maxsize=8)
def _steps_in(texts: tuple[tuple[str, str], ...]) -> list[CiStep]:
    workflows, found = {}, list[CiStep]()
    for name, text in texts:
        with suppress(yaml.YAMLError, msgspec.ValidationError, RecursionError):
            workflows[name] = tolerantly(load_yaml(text), _Workflow)
    for name, workflow in workflows.items():
        if trigger := _trigger(workflow.on):
            event, filters = trigger
            paths = tuple(map(str, filters.get("paths") or ()))
            early = event == "pull_request" or not {"branches", "tags"} & filters.keys()
            with suppress(msgspec.ValidationError, RecursionError):
                own = _workflow_steps(name, workflows, event)
                found += (it._replace(paths=paths, is_for_pull_requests=early) for it in own)
    return found


def _trigger(on: Any) -> tuple[str, dict[str, Any]] | None:
    names = on if isinstance(on, list) else [on]
    events: dict[str, Any] = on if isinstance(on, dict) else dict.fromkeys(map(str, names))
    for event in filter(events.__contains__, ("pull_request", "push")):
        filters = events[event] if isinstance(events[event], dict) else {}
        only_for_tags = "tags" in filters and "branches" not in filters
        if not only_for_tags and "synchronize" in str(filters.get("types", "synchronize")):
            return event, filters
    return None


def _workflow_steps(name: str, workflows: dict[str, _Workflow], event: str) -> Iterator[CiStep]:
    workflow = workflows[name]
    for key, written in workflow.jobs.items():
        job, label = tolerantly(written, _Job), f"{name}, job {key}"
        context = _context(event, None, {})
        if not holds(job.condition, context):
            continue
        if (local := job.uses.removeprefix(f"./{FOLDER}/")) in workflows and local != name:
            others = {file: it for file, it in workflows.items() if file != name}
            yield from _workflow_steps(local, others, event)
        elif job.uses:
            yield CiStep(label, job.uses.partition("@")[0], obstacle=DELEGATED)
        else:
            yield from _job_steps(label, workflow, job, event)


def _job_steps(label: str, workflow: _Workflow, job: _Job, event: str) -> Iterator[CiStep]:
    runs = [
        run
        for run in runs_of(job.strategy.get("matrix", {}))
        if not _ELSEWHERE.search(render(job.runs_on, context := _context(event, run, {})))
        and render(job.continue_on_error, context) != "true"
    ]
    obstacle = "its job starts services" if job.services else ""
    obstacle = "its job deploys" if job.environment else obstacle
    written = [tolerantly(it, _Step) for it in job.steps]
    has_artifacts = any(it.uses.startswith("actions/download-artifact") for it in written)
    for step in written:
        if step.uses.startswith("actions/checkout@") and "repository" in step.inputs:
            obstacle = "its job checks out another repository"
        seen = set()
        for run in runs:
            if found := _step(label, workflow, job, step, event, run):
                general = _step(label, workflow, job, step, event, without_versions(run)) or found
                if general not in seen:
                    seen.add(general)
                    script = _with_values(found.script, dict(found.variables))
                    known = tuple(it for it in general.variables if UNKNOWN not in it[1])
                    yield found._replace(
                        script=script,
                        variables=known,
                        obstacle=obstacle or found.obstacle,
                        has_artifacts=has_artifacts,
                    )


def _step(
    label: str, workflow: _Workflow, job: _Job, step: _Step, event: str, run: Run
) -> CiStep | None:
    variables: dict[str, str] = {}
    context = _context(event, run, variables)
    for name, value in (workflow.env | job.env | step.env).items():
        variables[name] = render(value, context) if isinstance(value, str) else UNKNOWN
    defaults = workflow.defaults.get("run", {}) | job.defaults.get("run", {})
    shell = step.shell or defaults.get("shell", "bash")
    action = ACTIONS.get(step.uses.partition("@")[0], "")
    script = step.run or action.format(args=step.inputs.get("args", "check"))
    counts = holds(step.condition, context) and render(step.continue_on_error, context) != "true"
    if not (script and counts):
        return None
    given = step.working_directory or step.inputs.get("working-directory")
    folder = render(given or defaults.get("working-directory", ""), context)
    obstacle = "" if shell.startswith(("bash", "sh")) else f"it is for {shell}"
    return CiStep(
        label, render(script, context), folder, tuple(variables.items()), obstacle=obstacle
    )


def _context(event: str, run: Run, variables: dict[str, str]) -> Context:
    def value(name: str) -> Any:
        kind, _, key = name.partition(".")
        if kind == "matrix" and run is not None:
            found: Any = run
            for part in key.split("."):
                found = found.get(part, "") if isinstance(found, dict) else UNKNOWN
            return found if isinstance(found, str) else UNKNOWN
        if kind == "env":
            return variables.get(key, UNKNOWN)
        # A job for a label, a merge or one author is no check of every change.
        if re.match(r"github\.(?:actor|event\..*(?:label|merged|login))", name):
            return ""
        if name == "github.ref" and event == "pull_request":
            return "refs/pull/1/merge"
        return {"github.event_name": event, "runner.os": "Linux"}.get(name, UNKNOWN)

    return value


def _with_values(script: str, variables: dict[str, str]) -> str:
    """Puts in the values that depend on the matrix, where they are single words."""

    def value(found: re.Match[str]) -> str:
        known = variables.get(found[1] or found[2], " ")
        return known if re.fullmatch(r"[\w./\0-]*", known) else found[0]

    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", value, script)

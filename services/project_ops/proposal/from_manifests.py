"""The checks that a project's manifests and its tools' settings show."""

import re
from collections.abc import Iterator

from ..discovery.declaration import Check
from ..discovery.discovered import DiscoveredProject
from ..discovery.manifests import Manifests
from ..discovery.project import EVERYTHING
from ..discovery.shell import Command
from ..discovery.tasks import Task
from .draft import Draft, Proposed

PRE_COMMIT = ".pre-commit-config.yaml"
FORMATTERS = {
    "ruff format --check": (
        r"ruff\.toml|\.ruff\.toml|pyproject\.toml",
        r"^\[(?:tool\.ruff\.)?format\]",
    ),
    "black --check .": (r"pyproject\.toml", r"^\[tool\.black\]"),
    "prettier --check .": (r"\.prettierrc.*|prettier\.config\.\w+", ""),
    "cargo fmt --all --check": (r"\.?rustfmt\.toml", ""),
    'test -z "$(gofmt -l . | grep -v -e ^vendor/ -e testdata/ | tee /dev/stderr)"': (
        r"go\.mod",
        "",
    ),
}
"""For each command, the files at the root that show it, and what one must hold."""


def take_from_manifests(draft: Draft, project: DiscoveredProject, purposes: set[str]) -> None:
    affected = project.affected_by([EVERYTHING])
    hooks = Manifests(project.snapshot).text(PRE_COMMIT) or ""
    checks = [
        task
        for task in project.tasks.values()
        if task.id in affected and not task.manual and task.purpose in purposes
        if not (task.source == "python" and task.purpose != "test" and f"id: {task.name}" in hooks)
    ]
    needless, taken = project.repeats(checks), dict[str, Proposed]()

    def take(task: Task) -> Proposed:
        if task.id not in taken:
            run = task.command.replace(" -- ", " ")
            new = _proposed(project, Check(run, task.purpose, task.workspace), task.manifest)
            new.name = f"{task.workspace.rpartition('/')[2]} {task.name}"
            new.needs = [take(build) for build in project.uses(task)]
            taken[task.id] = draft.add(new)
        return taken[task.id]

    for task in checks:
        if task.id not in needless and not any(
            task.id in it.effects.proves for it in draft.proposed
        ):
            take(task)
    is_formatted = "format" in draft.kinds
    if "format" in purposes and not (is_formatted or re.search("format|fmt|black|prettier", hooks)):
        for new in _formatters(project):
            draft.add(new)


def take_pre_commit(draft: Draft, project: DiscoveredProject) -> None:
    """A service outside the workflows often runs it. Many of its hooks rewrite files."""
    if project.snapshot.hash_of(PRE_COMMIT) and not any(it.check.copy for it in draft.proposed):
        draft.add(
            _proposed(project, Check("pre-commit run --all-files", "lint", copy=True), PRE_COMMIT)
        )


def _formatters(project: DiscoveredProject) -> Iterator[Proposed]:
    manifests = Manifests(project.snapshot)
    launcher = "uv run " if manifests.exists("uv.lock") else ""
    for run, (files, sign) in FORMATTERS.items():
        for name in project.snapshot.folders[""].hashes:
            if re.fullmatch(files, name) and re.search(
                sign, manifests.text(name) or "", re.MULTILINE
            ):
                is_python = run.startswith(("ruff", "black"))
                new = _proposed(project, Check(launcher * is_python + run, "format"), name)
                new.name = "format"
                yield new


def _proposed(project: DiscoveredProject, check: Check, origin: str) -> Proposed:
    effects = project.catalogue.follow(check.folder, [Command(check.run)])
    return Proposed(check.run.partition(" ")[0], check, origin, effects)

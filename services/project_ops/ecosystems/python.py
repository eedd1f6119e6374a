"""The checkers that a Python project configures, its poe tasks, and uv's workspaces."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from ..manifests import Manifests
from ..tasks import Declarations, Recipe, Task, is_automatic, purpose_of
from ..tree import join

MANIFEST = "pyproject.toml"
RUNNERS = {"uv.lock": ("uv", "run"), "poetry.lock": ("poetry", "run"), "pdm.lock": ("pdm", "run")}


class Checker(msgspec.Struct):
    purpose: str
    arguments: tuple[str, ...]
    files: tuple[str, ...]
    """Where it can be configured, beside its table in the manifest."""


CHECKERS = {
    "pytest": Checker("test", (), ("pytest.ini", "pytest.toml", "conftest.py")),
    "ruff": Checker("lint", ("check", "--no-fix"), ("ruff.toml", ".ruff.toml")),
    "mypy": Checker("typecheck", (".",), ("mypy.ini", ".mypy.ini")),
    "tox": Checker("test", (), ("tox.ini", "tox.toml")),
    "nox": Checker("test", (), ("noxfile.py",)),
}


class Workspace(msgspec.Struct):
    members: list[str] = []
    exclude: list[str] = []


class Uv(msgspec.Struct, rename="kebab"):
    workspace: Workspace = msgspec.field(default_factory=Workspace)
    dev_dependencies: list[str] = []


class Poe(msgspec.Struct):
    tasks: dict[str, Any] = {}


class Tools(msgspec.Struct):
    uv: Uv = msgspec.field(default_factory=Uv)
    poe: Poe = msgspec.field(default_factory=Poe)
    pytest: dict[str, Any] | None = None
    ruff: dict[str, Any] | None = None
    mypy: dict[str, Any] | None = None
    tox: dict[str, Any] | None = None


class Metadata(msgspec.Struct, rename="kebab"):
    name: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class Pyproject(msgspec.Struct, rename="kebab"):
    project: Metadata = msgspec.field(default_factory=Metadata)
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}
    tool: Tools = msgspec.field(default_factory=Tools)

    @property
    def needed(self) -> set[str]:
        groups: list[Any] = [
            *self.project.optional_dependencies.values(),
            *self.dependency_groups.values(),
        ]
        listed = chain(self.project.dependencies, self.tool.uv.dev_dependencies, *groups)
        lines = (line for line in listed if isinstance(line, str))
        return {canonicalize_name(re.split(r"[^\w.-]", line.strip())[0]) for line in lines}


def discover(manifests: Manifests) -> Declarations:
    projects = {"": manifests.toml(MANIFEST, Pyproject) or Pyproject()}
    workspace = projects[""].tool.uv.workspace
    patterns = [*workspace.members, *(f"!{pattern}" for pattern in workspace.exclude)]
    for folder in manifests.members(MANIFEST, patterns, MANIFEST):
        if project := manifests.toml(join(folder, MANIFEST), Pyproject):
            projects[folder] = project
    runner = next((argv for lock, argv in RUNNERS.items() if manifests.exists(lock)), ())
    tasks = [
        Task(
            source="python",
            workspace=folder,
            name=name,
            manifest=manifest,
            argv=(*runner, *argv),
            purpose=purpose,
            automatic=automatic,
            package_name=project.project.name,
            search_path=(".venv/bin", "venv/bin"),
        )
        for folder, project in projects.items()
        for name, manifest, argv, purpose, automatic in _commands(manifests, folder, project)
    ]
    names = {at: (canonicalize_name(it.project.name), it.needed) for at, it in projects.items()}
    return Declarations(tasks, manifests.link(dict(names)))


def _commands(
    manifests: Manifests, folder: str, project: Pyproject
) -> Iterator[tuple[str, str, tuple[str, ...], str, bool]]:
    """Of several ways to the same end, the project's own poe task is planned, else the quickest."""
    manifest, served = join(folder, MANIFEST), set()
    recipes = {name: _recipe(task) for name, task in project.tool.poe.tasks.items()}
    for name in recipes:
        if name[:1].isalpha():
            if automatic := is_automatic(name, recipes):
                served.add(purpose_of(name))
            yield f"poe:{name}", manifest, ("poe", name), purpose_of(name), automatic
    for name, checker in CHECKERS.items():
        table = getattr(project.tool, name, None)
        files = [join(folder, file) for file in checker.files]
        declared = table is not None or (name == "pytest" and name in project.needed)
        if origin := manifest if declared else next(filter(manifests.exists, files), None):
            # An argument would override the files that mypy's settings name.
            names_files = name == "mypy" and _mypy_names_files(manifests, origin, table)
            argv = (name, *(() if names_files else checker.arguments))
            yield name, origin, argv, checker.purpose, checker.purpose not in served
            served.add(checker.purpose)


def _mypy_names_files(manifests: Manifests, origin: str, table: dict[str, Any] | None) -> bool:
    keys = table or re.findall(r"^(\w+) *=", manifests.text(origin) or "", re.MULTILINE)
    return bool({"files", "packages", "modules"} & set(keys))


def _recipe(task: Any) -> Recipe:
    """A poe task is text, a list of tasks or a table. Any word in it may name another."""
    words = re.findall(r"[\w:=.-]+", str(task))
    is_command = isinstance(task, str)
    return Recipe(" ".join(words), () if is_command else words)

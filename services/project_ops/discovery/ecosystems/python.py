"""The checkers that a Python project configures, its poe and hatch scripts, and uv's workspaces."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from ...workspace.tree import join
from ..manifests import Manifests, link
from ..shell import Command, commands
from ..tasks import Declarations, Task
from .make import recipe_commands

MANIFEST = "pyproject.toml"
MANIFESTS = (MANIFEST, "setup.py", "setup.cfg", "tox.ini", "pytest.ini")
RUNNERS = {"uv.lock": ("uv", "run"), "poetry.lock": ("poetry", "run"), "pdm.lock": ("pdm", "run")}


class Checker(msgspec.Struct):
    purpose: str
    arguments: tuple[str, ...]
    files: tuple[str, ...]
    """Settings files that only this tool reads."""
    sign: str
    """The text that shows that one of SHARED_FILES configures it."""


SHARED_FILES = (MANIFEST, "setup.cfg", "tox.ini", "requirements-dev.txt", "requirements.txt")
CHECKERS = {
    "pytest": Checker(
        "test",
        (),
        ("pytest.ini", "pytest.toml", "conftest.py", "tests/conftest.py"),
        r"""^\[tool[.:]pytest\b|^[^#\n]*["']pytest\b|^[ \t]*pytest\b""",
    ),
    "ruff": Checker("lint", ("check", "--no-fix"), ("ruff.toml", ".ruff.toml"), r"^\[tool\.ruff\b"),
    "mypy": Checker("typecheck", (".",), ("mypy.ini", ".mypy.ini"), r"^\[(tool\.)?mypy\]"),
}
TOX = r"^\[(?:tool\.tox\b|tox[]:]|testenv\])"
_TEST_FILE = re.compile(r"test\w*\.py|\w+_tests?\.py")

_ANY_TESTS = r"(?:pytest|unittest|coverage run|tox|nox|hatch (?:test|run))\b.*"
_REPLACEMENTS = {
    # With no option that selects some of the tests.
    "pytest": r"pytest(?: -[xvqs]+| -r\w+| -n ?\w+| --(?:cov|tb|color)\S*| tests?/?| \.)*",
    # The project knows better than we do which files these should take.
    "ruff": r"ruff (?!format).*",
    "mypy": r"mypy\b.*",
}
_MYPY_FILES = re.compile(
    r"^\[(?:tool\.)?mypy\].*\n(?:(?!\[).*\n)*?(?:files|packages|modules) *=", re.MULTILINE
)


class Workspace(msgspec.Struct):
    members: list[str] = []
    exclude: list[str] = []


class Uv(msgspec.Struct, rename="kebab"):
    workspace: Workspace = msgspec.field(default_factory=Workspace)
    dev_dependencies: list[str] = []


class Poe(msgspec.Struct):
    tasks: dict[str, Any] = {}


class HatchEnvironment(msgspec.Struct):
    scripts: dict[str, str | list[str]] = {}


class Hatch(msgspec.Struct):
    envs: dict[str, HatchEnvironment] = {}


class Tools(msgspec.Struct):
    uv: Uv = msgspec.field(default_factory=Uv)
    poe: Poe = msgspec.field(default_factory=Poe)
    hatch: Hatch = msgspec.field(default_factory=Hatch)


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
    projects = {"": _read(manifests, "")}
    workspace = projects[""].tool.uv.workspace
    patterns = [*workspace.members, *(f"!{pattern}" for pattern in workspace.exclude)]
    members = manifests.members(MANIFEST, patterns, MANIFEST)
    others, apart = manifests.others(MANIFEST, members)
    projects |= {folder: _read(manifests, folder) for folder in (*members, *others)}
    tasks = [
        replace(task, package_name=project.project.name)
        for folder, project in projects.items()
        for task in _tasks(manifests, folder, project)
    ]
    names = {at: (canonicalize_name(it.project.name), it.needed) for at, it in projects.items()}
    return Declarations(tasks, link(dict(names)), apart)


def called(core: str) -> list[str]:
    if poe := re.fullmatch(r"poe (\S+)", core):
        return [f"poe:{poe[1]}"]
    hatch = re.fullmatch(r"hatch run (?:[+-]\S+ )*(?:default:)?(\S+)(?: -\S+)*", core)
    return [f"hatch:{hatch[1]}"] if hatch else []


def replaces(standard: Task, cores: Iterable[str]) -> bool:
    """Whether a project's own commands do the work of one of our standard ones."""
    return any(re.fullmatch(_REPLACEMENTS.get(standard.name, _ANY_TESTS), core) for core in cores)


def _read(manifests: Manifests, folder: str) -> Pyproject:
    path = join(folder, MANIFEST)
    return manifests.toml(path, Pyproject) or Pyproject(Metadata(manifests.name_in_broken(path)))


def _runner(manifests: Manifests, folder: str) -> tuple[str, ...]:
    locks = ((join(place, lock), argv) for place in (folder, "") for lock, argv in RUNNERS.items())
    return next((argv for lock, argv in locks if manifests.exists(lock)), ())


def _tasks(manifests: Manifests, folder: str, project: Pyproject) -> Iterator[Task]:
    runner, blank = (
        _runner(manifests, folder),
        Task("python", folder, "", join(folder, MANIFEST), ()),
    )
    for name, task in project.tool.poe.tasks.items():
        argv = (*runner, "poe", name) if name[:1].isalpha() else ()
        yield replace(blank, name=f"poe:{name}", argv=argv, commands=tuple(_poe(task)))
    hatch = manifests.toml(join(folder, "hatch.toml"), Hatch) or project.tool.hatch
    for name, runs in _hatch(hatch):
        argv = ("hatch", "run", name) if name.rpartition(":")[2][:1].isalpha() else ()
        yield replace(blank, name=f"hatch:{name}", argv=argv, commands=tuple(runs))

    tested = False
    for name, manifest, argv, purpose in _standard_commands(manifests, folder, hatch):
        # The others would run the same tests again, and more slowly.
        manual = "another task runs the tests" if tested and purpose == "test" else ""
        tested |= purpose == "test"
        argv = argv if name == "hatch" else (*runner, *argv)
        yield replace(
            blank, name=name, manifest=manifest, argv=argv, purpose=purpose, manual=manual
        )


def _standard_commands(
    manifests: Manifests, folder: str, hatch: Hatch
) -> Iterator[tuple[str, str, tuple[str, ...], str]]:
    """The name, settings file, command and purpose of each tool that the project has set up."""

    def configured(files: tuple[str, ...], sign: str) -> dict[str, str]:
        own = {
            it: manifests.text(path) or ""
            for it in files
            if manifests.exists(path := join(folder, it))
        }
        shared = {it: manifests.text(join(folder, it)) or "" for it in SHARED_FILES}
        found = own | {
            it: text for it, text in shared.items() if re.search(sign, text, re.MULTILINE)
        }
        return {join(folder, name): text for name, text in found.items()}

    for name, checker in CHECKERS.items():
        if texts := configured(checker.files, checker.sign):
            # An argument would override the files that mypy's settings name.
            names_files = name == "mypy" and any(map(_MYPY_FILES.search, texts.values()))
            argv = (name, *(() if names_files else checker.arguments))
            yield name, next(iter(texts)), argv, checker.purpose
    if "hatch-test" in hatch.envs:
        yield "hatch", join(folder, MANIFEST), ("hatch", "test"), "test"
    for manifest in list(configured(("tox.toml",), TOX))[:1]:
        # Its other environments may rewrite files, or publish.
        yield "tox", manifest, ("tox", "run", "-e", "py"), "test"
    noxfile = join(folder, "noxfile.py")
    if session := re.search(r"^def (tests?)\(", manifests.text(noxfile) or "", re.MULTILINE):
        yield "nox", noxfile, ("nox", "--session", session[1]), "test"
    places = (it for place in ("tests", "test", "") for it in _unittest(manifests, folder, place))
    yield from islice(places, 1)


def _unittest(
    manifests: Manifests, folder: str, place: str
) -> Iterator[tuple[str, str, tuple[str, ...], str]]:
    inside = manifests.snapshot.folders.get(where := join(folder, place).rstrip("/"))
    names = [name for name in inside.hashes if _TEST_FILE.fullmatch(name)] if inside else []
    if names and "unittest" in (manifests.text(first := join(where, names[-1])) or ""):
        is_found_from_the_root = not place or manifests.exists(join(where, "__init__.py"))
        start = () if is_found_from_the_root else ("-s", place)
        pattern = () if all(it.startswith("test") for it in names) else ("-p", "*test*.py")
        options = ("discover", *start, *pattern) if start or pattern else ()
        yield "unittest", first, ("python3", "-m", "unittest", *options), "test"


def _poe(task: Any, *, in_sequence: bool = False) -> Iterator[Command]:
    """A task is text, a list of tasks or a table. In a sequence, text names another task."""
    if isinstance(task, str):
        yield from (
            [Command(f"poe {task}")] if in_sequence else commands(task, stops_at_failure=False)
        )
    elif isinstance(task, list):
        yield from (it for step in task for it in _poe(step, in_sequence=True))
    elif isinstance(task, dict):
        kinds = {"cmd": False, "shell": False, "ref": True, "sequence": True, "deps": True}
        for key, is_reference in kinds.items():
            for it in _poe(task.get(key), in_sequence=is_reference):
                yield it._replace(certain=it.certain and not task.get("ignore_fail"))


def _hatch(hatch: Hatch) -> Iterator[tuple[str, list[Command]]]:
    for name, environment in hatch.envs.items():
        prefix = "" if name == "default" else f"{name}:"
        for script, lines in environment.scripts.items():
            text = lines if isinstance(lines, str) else "\n".join(lines)
            runs = []
            for command in recipe_commands(re.sub(r"\{args(?::([^{}]*))?\}", r"\1", text)):
                # A first word may name another script of the same environment.
                is_call = command.text.split()[0] in environment.scripts.keys() - {script}
                runs.append(
                    command._replace(text=f"hatch run {prefix}{command.text}")
                    if is_call
                    else command
                )
            yield prefix + script, runs

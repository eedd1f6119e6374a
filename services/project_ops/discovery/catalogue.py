"""Follows a command through the tasks and scripts that it calls, to tell what it really does."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..workspace.tree import join
from . import names, programs
from .ecosystems import ECOSYSTEMS
from .manifests import Manifests
from .programs import REPORT, hazard_of, kind_of
from .shell import Command, commands
from .tasks import CHECKS, Task

_MEASURED = re.compile(
    r"(?:coverage run\b.*? -m|(?:c8|nyc)\b.*?) ((?:npm|pnpm|yarn|node|mocha|pytest|unittest)\b.*)"
)
_VERBOSITY = re.compile(r" (?:-[vq]+|--verbose|--quiet)(?!\S)")


@dataclass
class Effects:
    """All that a script runs, at any depth."""

    called: list[Task] = field(default_factory=list)
    programs: list[Command] = field(default_factory=list)
    """The commands that call no task."""
    parts: set[str] = field(default_factory=set)
    """A key for each of `programs` that decides anything."""
    proves: set[str] = field(default_factory=set)
    """The ids of tasks, and the keys of known programs, that have succeeded if the script has."""

    def covers(self, other: Effects) -> bool:
        """Whether the other script must have succeeded, if this one has."""
        return bool(other.parts) and other.parts <= self.proves

    @property
    def kinds(self) -> set[str]:
        return {kind_of(command.core) for command in self.programs}

    @property
    def hazard(self) -> str:
        found = {hazard_of(command.core) for command in self.programs} - {""}
        if any(names.reaches_out(task.name) for task in self.called):
            return programs.REACHES_OUT
        return min(found, key=lambda it: (it == programs.REWRITES, it), default="")

    def is_chore(self, name: str) -> bool:
        """Whether it may only prepare a check or clear up after one, as `test-env` would."""
        moves_files = "chore" in self.kinds and not self.kinds & {*CHECKS, "build"}
        return names.is_destructive(name) or (moves_files and not names.is_known(name))

    def purpose(self, name: str) -> str:
        """A script called `test` that only runs linters is a lint."""
        named, kinds = names.purpose_of(name), self.kinds
        if named in ("lint", "typecheck", "format", "build"):
            return named
        known = next((it for it in ("lint", "typecheck", "format", REPORT) if it in kinds), "")
        is_opaque = "other" in kinds or not (known or "build" in kinds)
        called = {named, *(names.purpose_of(task.name) for task in self.called)}
        if "test" in kinds or ("test" in called and is_opaque):
            return "test"
        if known or named != "other":
            return known if known in CHECKS else "lint"
        return "build" if "build" in kinds else "other"


class Catalogue:
    def __init__(self, manifests: Manifests, tasks: Iterable[Task]) -> None:
        self._manifests = manifests
        self._tasks = {(task.source, task.workspace, task.name): task for task in tasks}

    def called_by(self, folder: str, command: Command) -> list[Task]:
        keys = (
            (source, folder, name)
            for source, ecosystem in ECOSYSTEMS.items()
            for name in ecosystem.called(command.core)
        )
        return [self._tasks[key] for key in keys if key in self._tasks]

    def plainly_called_by(self, folder: str, command: Command) -> list[Task]:
        called = self.called_by(folder, command)
        return called if _is_plain_call(command, called) else []

    def follow(self, folder: str, script: Iterable[Command]) -> Effects:
        effects, seen = Effects(), set[tuple[str, bool]]()
        pending = list(_placed(folder, script, certain=True))
        while pending:
            folder, command = pending.pop()
            called = self.called_by(folder, command)
            is_whole = _is_plain_call(command, called)
            for task in called:
                if (mark := (task.id, command.certain and is_whole)) not in seen:
                    seen.add(mark)
                    effects.called.append(task)
                    effects.proves.update([task.id] if mark[1] else ())
                    pending += _placed(task.workspace, task.commands, certain=mark[1])
            if is_whole:
                continue
            if inner := _MEASURED.match(command.core):
                pending.append((folder, command._replace(text=inner[1])))
            if (file := self._script_file(folder, command)) and (file, False) not in seen:
                seen.add((file, False))
                script = commands(self._manifests.text(file) or "")
                pending += _placed(folder, script, certain=False)
            elif not file:
                effects.programs.append(command)
            if (kind := kind_of(command.core)) != "idle":
                effects.parts.add(key := _key(folder, command))
                effects.proves.update(
                    [key] if command.certain and kind not in ("other", "chore") else ()
                )
        return effects

    def _script_file(self, folder: str, command: Command) -> str:
        """The project's own shell script that the command runs, if any."""
        program = command.core.partition(" ")[0]
        if "/" not in program and not program.endswith(".sh"):
            return ""
        path = posixpath.normpath(join(folder, program))
        if not (self._manifests.exists(path) and posixpath.splitext(path)[1] in ("", ".sh")):
            return ""
        text = Manifests(self._manifests.snapshot).text(path) or ""  # It is no broken manifest.
        return path if path.endswith(".sh") or re.match(r"#!.*\b(?:ba)?sh\b", text) else ""


def _is_plain_call(command: Command, called: list[Task]) -> bool:
    """An argument or a variable could narrow what a task does."""
    ends_with_name = bool(called) and called[-1].name.endswith(command.core.split()[-1])
    return ends_with_name and "=" not in command.text.replace("+py=", "")


def _placed(
    folder: str, script: Iterable[Command], *, certain: bool
) -> Iterator[tuple[str, Command]]:
    for command in script:
        if command.core.startswith("cd "):
            # It may hold for the rest of the script, or for one line.
            folder, certain = posixpath.normpath(join(folder, command.core[3:])), False
        yield folder, command._replace(certain=certain and command.certain)


def _key(folder: str, command: Command) -> str:
    """The same for two ways to write one command."""
    variables = re.findall(r"(?<!\S)[A-Z_]+=\S*", command.text)
    return " ".join(
        [f"{folder}$", *variables, _VERBOSITY.sub("", command.core).replace("richgo", "go")]
    )

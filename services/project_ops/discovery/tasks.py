"""A task of a project, whether it was declared or discovered."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from .shell import Command

CHECKS = {"test", "lint", "typecheck", "format"}
"""The purposes whose tasks verify a change."""
DEFAULT_SECONDS = 1800
DECLARED = "ally"
"""The `source` of the checks in ally.toml."""


class Diagnostic(NamedTuple):
    path: str
    code: str
    message: str
    """It names the file, and never quotes a manifest."""


@dataclass(frozen=True)
class Task:
    source: str
    workspace: str
    """The folder that it runs in. Empty for the root."""
    name: str
    manifest: str
    argv: tuple[str, ...]
    """Empty for one that only other tasks call."""
    commands: tuple[Command, ...] = ()
    """What it runs, with each of its prerequisites as the command that would run that."""
    purpose: str = ""
    """An ecosystem gives it only for a tool's standard command. The rest is told from names."""
    manual: str = ""
    """Why it is never planned, if so. It can still be run by its id."""
    why: str = ""
    """Why it is taken for a check."""
    package_name: str = ""
    fans_out: bool = False
    """It does nothing but run the task of the same name in each workspace."""
    variables: Mapping[str, str] = field(default_factory=dict)
    seconds: float = DEFAULT_SECONDS
    locks: frozenset[str] = frozenset()
    """Two tasks that share one never run at once."""
    on_copy: bool = False
    checkout: str = ""
    """Empty for the session's own, or else the path of another."""

    @cached_property
    def id(self) -> str:
        place = f"@{self.workspace}" if self.workspace and self.source != DECLARED else ""
        return f"{self.source}{place}:{self.name}" + (self.checkout and f" in {self.checkout}")

    @cached_property
    def digest(self) -> str:
        """Of its definition."""
        return digest(self.id, self.workspace, self.argv, self.commands, self.variables)

    @property
    def command(self) -> str:
        """As its user would type it."""
        return self.argv[-1] if self.argv[:-1] == SHELL else shlex.join(self.argv)

    @property
    def description(self) -> str:
        return f"The {self.source} task {self.name} of {self.workspace or 'the root'}"


SHELL = ("bash", "-eo", "pipefail", "-c")
"""As in CI, a failure on any line, or anywhere in a pipe, fails the script."""


@dataclass
class Declarations:
    """What an ecosystem finds."""

    tasks: list[Task] = field(default_factory=list)
    needs: dict[str, set[str]] = field(default_factory=dict)
    """For each workspace, the ones that it depends on directly."""
    apart: set[str] = field(default_factory=set)
    """Workspaces that the root's manifest does not list. Only their own files affect them."""


def digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()


def closure(start: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    found = set(start)
    pending = list(found)
    while pending:
        new = [node for node in edges.get(pending.pop(), ()) if node not in found]
        found.update(new)
        pending += new
    return found

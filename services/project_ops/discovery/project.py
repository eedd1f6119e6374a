"""A project at one instant: its files, its tasks, and which files each task depends on."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable

from ..workspace.tree import Snapshot
from .tasks import Diagnostic, Task

EVERYTHING = ""
"""As a changed path, the root stands for all that is below it."""


class Project(ABC):
    def __init__(
        self, snapshot: Snapshot, tasks: Iterable[Task], diagnostics: list[Diagnostic]
    ) -> None:
        self.snapshot = snapshot
        self.tasks = {task.id: task for task in tasks}
        self.diagnostics = diagnostics
        self.notes: list[str] = []
        """What its user should know, and decides nothing."""

    @abstractmethod
    def is_check(self, task: Task) -> bool:
        """Whether work is verified only once it has passed."""

    @abstractmethod
    def affected_by(self, paths: Collection[str]) -> dict[str, str]:
        """By the id of each task that these paths affect, one of those that do."""

    @abstractmethod
    def inputs_among(self, task: Task, paths: Iterable[str]) -> list[str]:
        """The paths that the task's `source_digest` covers."""

    @abstractmethod
    def source_digest(self, task: Task) -> str:
        """Of all the files that the task's result can depend on."""

    @abstractmethod
    def uses(self, task: Task) -> list[Task]:
        """The tasks whose output it reads."""

    @abstractmethod
    def prerequisites(self, task: Task) -> list[Task]:
        """Those that it `uses`, and any that must merely pass first."""

    @abstractmethod
    def untested(self, paths: Collection[str], tests: Collection[Task]) -> list[str]:
        """The changed paths that need a test, and that none of these covers."""

    def problems(self, paths: Collection[str]) -> list[Diagnostic]:
        """The diagnostics that may hide a check of these paths."""
        return self.diagnostics

    def repeats(self, tasks: Collection[Task]) -> dict[str, str]:
        """By id, those of the tasks that the others make needless, and why."""
        return {}

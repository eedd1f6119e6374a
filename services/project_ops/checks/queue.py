"""Which of a plan's tasks may start now. No I/O."""

from ..discovery.tasks import Task
from .planning import Planned


class Queue:
    def __init__(self, steps: list[Planned], room: int) -> None:
        """Each of the `steps` comes after those that it waits for."""
        self._waiting = {step.task.id: step for step in steps}
        self._running: dict[str, Task] = {}
        self._room = room

    def take(self) -> Planned | None:
        if len(self._running) >= self._room:
            return None
        held = {lock for task in self._running.values() for lock in task.locks}
        for id_, step in self._waiting.items():
            waits = any(it in self._waiting or it in self._running for it in step.waits_for)
            if not waits and held.isdisjoint(step.task.locks):
                self._running[id_] = step.task
                return self._waiting.pop(id_)
        return None

    def finish(self, task: Task, *, has_passed: bool) -> list[Task]:
        """Returns the tasks that will now never run."""
        del self._running[task.id]
        spoilt, skipped = {task.id}, []
        for id_, step in [] if has_passed else list(self._waiting.items()):
            if not spoilt.isdisjoint(step.waits_for):
                spoilt.add(id_)
                skipped.append(self._waiting.pop(id_).task)
        return skipped

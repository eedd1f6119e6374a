from collections.abc import Sequence
from dataclasses import dataclass, field

from ally_protos.v1.history_pb2 import Entry, TurnInfo
from ally_protos.v1.router_pb2 import Goal, Setting
from ally_protos.v1.turn_pb2 import Todo

from .checkpoint import Checkpoint


@dataclass(frozen=True)
class Assignment:
    """All that a step is given. See `StepRequest`."""

    setting: Setting
    turn: int
    step: int
    history: Sequence[Entry]
    turns: Sequence[TurnInfo]
    delegation: int = 0
    task: str = ""
    """The prompt of a delegation."""
    todos: Sequence[Todo] = ()
    planning: bool = False
    planning_section: str = ""
    goal: Goal = field(default_factory=Goal)
    began_ms: int = 0
    checkpoint: Checkpoint | None = None
    """Both are the turn's. A delegation has neither, being one tool of a turn."""

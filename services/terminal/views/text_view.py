"""What a person is told of a turn. PlainView and LiveView decide how it reaches them."""

from abc import ABC, abstractmethod
from os.path import commonprefix

from ally_protos.v1 import turn_pb2
from ally_protos.v1.console_pb2 import SessionState
from ally_protos.v1.turn_pb2 import Activity, Text, TurnEvent, TurnResult

from ...common.errors import AllyError
from ...common.passages import Passages
from . import change_views, wording
from .output import Output
from .wording import harmless

TODO_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}
MAX_CHANGED_SHOWN = 8
MAX_OUTPUT_LINES = 8
THINKING, PLAN = -1, -2
"""These stand where a block of the answer would be named by its number."""


class TextView(ABC):
    def __init__(self, stdout: Output, stderr: Output) -> None:
        self._stdout = stdout
        self._stderr = stderr
        self._cwd = ""
        self._harness_name = ""
        """Empty until the turn has started."""
        self._answer = Passages()
        self._running: dict[str, Activity] = {}
        self._noticed: set[str] = set()
        self._open_passage: int | None = None

    @abstractmethod
    def status(self, text: str) -> None: ...

    @abstractmethod
    def rest(self) -> None: ...

    @abstractmethod
    def _line(self, text: str, style: str) -> None:
        """Shows a line that is no part of the answer."""

    @abstractmethod
    def _announce(self, text: str) -> None:
        """Shows which harness and model have taken the turn."""

    @abstractmethod
    def _start_passage(self, passage: int) -> None: ...

    @abstractmethod
    def _extend_passage(self, text: str) -> None: ...

    @abstractmethod
    def _take_back(self, length: int) -> bool:
        """Removes the end of the open passage, unless it is too late for that."""

    @abstractmethod
    def _finish_passage(self) -> None: ...

    def note(self, text: str) -> None:
        self._line(harmless(text), "dim")

    def say(self, text: str) -> None:
        self.rest()
        self._stdout.line(text)

    def fail(self, error: AllyError) -> None:
        self.rest()
        self._stderr.line(harmless(f"Error: {error.message}"), "red")

    def begin(self, session: SessionState) -> None:
        self._cwd = session.workspace.root
        self.status("Working")

    def show(self, event: TurnEvent) -> None:
        match event.WhichOneof("kind"):
            case "started":
                name = self._harness_name = event.started.harness_name or event.started.harness
                self._announce(wording.one_line(f"{name} · {event.started.model}"))
            case "text":
                self._show_text(event.text)
            case "thinking":
                self._write(THINKING, harmless(event.thinking))
                self.status("Thinking")
            case "activity":
                self._show_activity(event.activity)
            case "notice":
                self._close_passage()
                self._line(harmless(event.notice), "yellow")
                self._noticed.add(event.notice)
            case "changed":
                self._close_passage()
                for text, style in change_views.file_lines(event.changed, MAX_CHANGED_SHOWN):
                    self._line(f"  {text}", style)
            case "todos":
                self._close_passage()
                for it in event.todos.items:
                    self._line(wording.one_line(f"{TODO_MARKS[it.status]} {it.content}"), "dim")
            case "plan":
                self._close_passage()
                self._write(PLAN, harmless(event.plan))
                self._close_passage()
            case "question":
                self._close_passage()

    def end(self, result: TurnResult, seconds: float) -> None:
        self._reconcile(harmless(result.text))
        self._close_passage()
        for activity in self._running.values():
            self._line(wording.finished_action(activity, self._cwd), "dim")
        for denial in result.denials:
            if denial not in self._noticed:  # A delegation's comes only with the result.
                self._line(harmless(denial), "yellow")
        if result.changes.count:
            self._line(
                f"{change_views.summary(result.changes)}. `ally undo` takes that back.", "dim"
            )
        for line in wording.verification_notes(result.verification_note):
            self._line(line, "yellow")
        self._answer, self._running, self._noticed = Passages(), {}, set()
        if result.status == turn_pb2.STATUS_ABORTED:
            self._line("Stopped.", "yellow")
        elif result.status != turn_pb2.STATUS_COMPLETED:
            self.fail(AllyError(result.failure.code, result.failure.message))
        if self._harness_name:
            self._close_turn(wording.closing(result, self._harness_name, seconds))
        self._harness_name = ""
        self.rest()

    def _close_turn(self, text: str) -> None:
        self._line(text, "dim")

    def _show_activity(self, activity: Activity) -> None:
        # A tool that began earlier may end in mid-sentence, which must not split the passage.
        if activity.id not in self._running:
            self._close_passage()
        if activity.outcome == turn_pb2.OUTCOME_RUNNING:
            self._running[activity.id] = activity
        else:
            self._running.pop(activity.id, None)
            self._line(wording.finished_action(activity, self._cwd), "dim")
            if activity.outcome == turn_pb2.OUTCOME_FAILED and activity.output:
                for line in wording.tail(activity.output, MAX_OUTPUT_LINES):
                    self._line(f"  │ {line}", "dim")
        self.status("Working")

    def _show_text(self, text: Text) -> None:
        text = Text(block=text.block, text=harmless(text.text), replace=text.replace)
        if text.replace:
            self._revise(text.block, self._answer[text.block], text.text)
        else:
            self._write(text.block, text.text)
        self._answer.apply(text)
        self.status("Working")

    def _revise(self, block: int, old: str, new: str) -> None:
        if old.strip() == new.strip():
            return
        kept = len(commonprefix([old, new]))  # noqa: RUF071 - these are not paths
        if kept == len(old) or (block == self._open_passage and self._take_back(len(old) - kept)):
            self._write(block, new[kept:])
            return
        self._close_passage()
        verdict = "is replaced by what follows" if new else "is withdrawn"
        self._line(f"The passage “{wording.one_line(old, 40)}” {verdict}.", "yellow")
        self._write(block, new)

    def _reconcile(self, final: str) -> None:
        """Corrects what was streamed, if the result's text differs from it."""
        shown = str(self._answer)
        if final and final.split() != shown.split():
            self._revise(self._answer.last_block, shown, final)

    def _write(self, passage: int, text: str) -> None:
        if not text:
            return
        if passage != self._open_passage:
            self._close_passage()
            self._open_passage = passage
            self._start_passage(passage)
        self._extend_passage(text)

    def _close_passage(self) -> None:
        if self._open_passage is not None:
            self._open_passage = None
            self._finish_passage()

"""Changed files, in words for a person."""

from collections.abc import Iterator, Sequence

from ally_protos.v1.checkpoints_pb2 import DiffResponse, Restored
from ally_protos.v1.turn_pb2 import Change, Changes

from .wording import harmless, one_line

LETTERS = {"added": "A", "modified": "M", "deleted": "D", "renamed": "R"}
LINE_STYLES = {"+": "green", "-": "red", "@": "dim"}
MAX_RESTORED_SHOWN = 20

Line = tuple[str, str]
"""Its text and its style."""


def summary(changes: Changes) -> str:
    return f"{changes.count:,} file{'s' * (changes.count != 1)} changed{_counts(changes)}"


def file_lines(changes: Changes, limit: int | None = None) -> Iterator[Line]:
    shown = changes.files[:limit]
    for change in shown:
        moved = change.old_path and f"{change.old_path} → "
        yield one_line(f"{LETTERS[change.kind]} {moved}{change.path}{_counts(change)}", 1000), ""
        for line in change.diff.split("\n") if change.diff else ():
            yield f"  {harmless(line)}", LINE_STYLES.get(line[:1], "dim")
    if more := changes.count - len(shown):
        yield f"and {more:,} more", "dim"


def patch_lines(patch: bytes) -> Iterator[Line]:
    is_header = is_binary = False
    for line in patch.decode(errors="replace").removesuffix("\n").split("\n") if patch else ():
        if line.startswith("diff --git "):
            is_header, is_binary = True, False
        is_header &= not line.startswith("@@")
        if not is_binary:
            yield harmless(line), "bold" if is_header else LINE_STYLES.get(line[:1], "")
        is_binary |= is_header and line == "GIT binary patch"


def diff_heading(diff: DiffResponse) -> str:
    if not diff.turn:
        return "No turn of this session has changed a file."
    return f"Turn {diff.turn}{' (undone)' * diff.undone}: {summary(diff.changes)}"


def restored_text(restored: Restored) -> str:
    done = (("Undid", restored.undone), ("Brought back", restored.redone))
    heading = " ".join(f"{verb} {_turns(numbers)}." for verb, numbers in done if numbers)
    effect = summary(restored.changes) if restored.changes.count else "The files needed no change"
    lines = [f"{heading} {effect}.".lstrip()]
    lines += (text for text, _ in file_lines(restored.changes, MAX_RESTORED_SHOWN))
    return "\n".join([*lines, *(f"Not restored. {harmless(it)}" for it in restored.caveats)])


def _turns(numbers: Sequence[int]) -> str:
    return f"turn{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _counts(counted: Change | Changes) -> str:
    return f" +{counted.added:,} -{counted.removed:,}" if counted.added or counted.removed else ""

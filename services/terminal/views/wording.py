"""How events and figures are put into words."""

import re
from pathlib import Path

from ally_protos.v1 import turn_pb2
from ally_protos.v1.turn_pb2 import Activity, LaneMode, TurnResult, VerificationNote

from ...common.usage import all_input
from ...common.verification import verification_word

# Controls become their visible pictures, such as ␛. One character at a time, so that a sequence
# is harmless wherever a stream cuts it. The last ranges reorder text, and could disguise a command.
_HARMLESS: dict[int, str | None] = {
    **{code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"},
    **dict.fromkeys([*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)], "\ufffd"),
    ord("\r"): None,
}

VERBS = {Activity.KIND_COMMAND: "$", Activity.KIND_EDIT: "Edit", Activity.KIND_READ: "Read"}
MARKS = {
    turn_pb2.OUTCOME_RUNNING: "·",
    turn_pb2.OUTCOME_SUCCEEDED: "✓",
    turn_pb2.OUTCOME_FAILED: "✗",
    turn_pb2.OUTCOME_DECLINED: "⊘",
}


def harmless(text: str) -> str:
    return text.translate(_HARMLESS)


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(harmless(text).split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def enum_word(name: str, prefix: str) -> str:
    return name.removeprefix(prefix).lower()


def lane(mode: LaneMode.ValueType) -> str | None:
    return enum_word(LaneMode.Name(mode), "LANE_MODE_") if mode else None


def action(activity: Activity, cwd: str) -> str:
    subject = ", ".join(activity.paths) or activity.subject
    if activity.kind != Activity.KIND_COMMAND and len(cwd) > 1:
        subject = subject.replace(f"{cwd}/", "")
    verb = VERBS.get(activity.kind, activity.tool)
    done = f"{verb} {subject}" if subject else activity.tool
    return one_line(f"{activity.delegate}: {done}" if activity.delegate else done)


def finished_action(activity: Activity, cwd: str) -> str:
    line = f"{MARKS[activity.outcome]} {action(activity, cwd)}"
    match activity.outcome:
        case turn_pb2.OUTCOME_RUNNING:
            return f"{line} (unfinished)"
        case turn_pb2.OUTCOME_DECLINED:
            return f"{line} (declined)"
        case turn_pb2.OUTCOME_FAILED:
            return f"{line} ({f'exit {activity.exit_code}' if activity.exit_code else 'failed'})"
    return line


def tail(output: str, count: int) -> list[str]:
    lines = re.sub(r"\x1b\[[\d;]*m", "", output).strip("\n").split("\n")
    last = [harmless(line)[:200] for line in lines[-count:]]
    return ["…", *last] if len(lines) > count else last


def closing(result: TurnResult, harness_name: str, seconds: float) -> str:
    parts = [
        harness_name,
        result.model,
        f"turn {result.turn}" if result.turn else "",
        duration(seconds),
    ]
    if result.HasField("cache_hit_rate"):
        sent, received = count(all_input(result.usage)), count(result.usage.output)
        parts += [f"{sent} in, {received} out", f"{result.cache_hit_rate:.0%} cached"]
    caveat = ", tests changed" if result.verification_note.changed_tests else ""
    parts.append(verification_word(result.verification) + caveat)
    if mode := lane(result.lane):
        parts.append(f"{mode}: {result.lane_reason}" if result.lane_reason else mode)
    return one_line(" · ".join(filter(None, parts)))


def verification_notes(note: VerificationNote) -> list[str]:
    named = note.changed_tests[:5]
    more = f" and {rest} more" if (rest := note.changed_test_count - len(named)) else ""
    tests = f"Existing tests or checks were changed or deleted: {', '.join(named)}{more}."
    return [harmless(line) for line in (note.reason, tests if named else "") if line]


def count(tokens: int) -> str:
    if tokens < 1000:
        return str(tokens)
    return f"{tokens / 1e3:.1f}k" if tokens < 999_950 else f"{tokens / 1e6:.1f}M"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s"


def age(seconds: float) -> str:
    for unit, length in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return "just now"


def short_path(path: str) -> str:
    whole = Path(path)
    return str("~" / whole.relative_to(Path.home())) if whole.is_relative_to(Path.home()) else path

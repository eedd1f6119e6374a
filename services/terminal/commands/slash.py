"""The slash commands of `ally chat`. To add one, add a row to COMMANDS."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from ally_protos.v1.checkpoints_pb2 import RestoreRequest, WhichSession
from ally_protos.v1.console_pb2 import SessionState

from ...common.errors import Invalid, Unavailable
from ...common.names import OWN_HARNESS
from ...common.settings import suggest
from ..dialogue import Dialogue
from ..inputs import SANDBOX_MODES
from ..options import MODES, Choices
from ..views.tables import usage_table
from ..views.view import View
from ..views.wording import harmless
from .changes import Files

Offer = dict[str, str]
"""The values that a command takes, each with a remark."""


class Leave(Exception):
    """The user has ended the chat."""


@dataclass(frozen=True)
class SlashCommand:
    argument: str
    summary: str
    perform: Callable[[Dialogue, str], Awaitable[str]]
    """Returns what to tell the user."""
    offer: Callable[[Dialogue], Awaitable[Offer]] | None = None


def is_command(text: str) -> bool:
    """A mistyped command is one too, but a path such as /etc or /src/app.py begins a prompt."""
    word = text.split(maxsplit=1)[0]
    if word.lower() in COMMANDS:
        return True
    return bool(re.fullmatch(r"/[A-Za-z]{1,20}", word)) and not Path(word).exists()


async def perform(text: str, dialogue: Dialogue, view: View) -> None:
    name, *words = text.split()
    if not (command := COMMANDS.get(name.lower())):
        raise Invalid("BAD_COMMAND", f"There is no command {name}. {suggest(name, COMMANDS)}")
    if len(words) > len(command.argument.split()):
        raise Invalid("BAD_COMMAND", f"Write it as: {name} {command.argument}".rstrip())
    if said := await command.perform(dialogue, " ".join(words)):
        view.note(said)


def summary(state: SessionState) -> str:
    effort = state.choice.effort and f"effort {state.choice.effort}"
    parts = [
        state.harness,
        _model_name(state),
        effort,
        "plan mode, until /plan off" if state.planning else _mode_name(state),
    ]
    return harmless(" · ".join(filter(None, parts)))


def model_choices(state: SessionState, name: str) -> Choices:
    """A model's own name may hold a slash, so only a known provider counts as a prefix."""
    provider, _, model = name.partition("/")
    if model and any(offered.provider == provider for offered in state.models):
        return Choices(provider=provider, model=model)
    return Choices(model=name)


def _model_name(state: SessionState) -> str:
    return f"{state.choice.provider}/{state.choice.model}"


def _mode_name(state: SessionState) -> str:
    return next(
        (name for name, mode in SANDBOX_MODES.items() if mode == state.workspace.policy.mode), ""
    )


def _listing(offer: Offer, current: str = "") -> str:
    width = max(map(len, offer), default=0)
    return "\n".join(
        f"{'●' if name == current else ' '} {name:{width}}  {remark}".rstrip()
        for name, remark in offer.items()
    )


async def _change(dialogue: Dialogue, choices: Choices) -> str:
    await dialogue.change(choices)
    return summary(dialogue.state)


async def _harnesses(dialogue: Dialogue) -> Offer:
    report = await dialogue.session.report()
    if report.down and len(report.harnesses) == 1:
        raise Unavailable("SERVICE_DOWN", report.down)
    return {
        it.id: f"{it.name} {it.version or '(not installed yet)'}" for it in report.harnesses
    } | {OWN_HARNESS: "DeepSeek Harness"}


async def _models(dialogue: Dialogue) -> Offer:
    return {f"{offered.provider}/{offered.model}": "" for offered in dialogue.state.models}


async def _modes(_: Dialogue) -> Offer:
    remarks = "changes nothing", "writes only in the workspace", "no sandbox"
    return dict(zip(MODES, remarks, strict=True))


async def _harness(dialogue: Dialogue, name: str) -> str:
    if name:
        return await _change(dialogue, Choices(harness=name))
    return _listing(await _harnesses(dialogue), dialogue.state.harness)


async def _model(dialogue: Dialogue, name: str) -> str:
    if name:
        return await _change(dialogue, model_choices(dialogue.state, name))
    current = _model_name(dialogue.state)
    return _listing(await _models(dialogue) | {current: ""}, current)


async def _effort(dialogue: Dialogue, level: str) -> str:
    if level:
        return await _change(dialogue, Choices(effort=level))
    return f"Effort: {dialogue.state.choice.effort or 'the default of the model'}"


async def _mode(dialogue: Dialogue, name: str) -> str:
    if name:
        return await _change(dialogue, Choices(mode=name))
    return _listing(await _modes(dialogue), _mode_name(dialogue.state))


async def _plan(dialogue: Dialogue, word: str) -> str:
    if word.lower() not in ("", "off"):
        raise Invalid("BAD_COMMAND", "Write it as /plan or /plan off, and then send your request.")
    return await _change(dialogue, Choices(planning=not word))


async def _usage(dialogue: Dialogue, _: str) -> str:
    report = await dialogue.session.report()
    if not report.HasField("usage"):
        raise Unavailable("SERVICE_DOWN", report.down)
    spent = report.usage
    return usage_table(spent) if spent.rows else "This session has used no tokens yet."


async def _background(dialogue: Dialogue, pid: str) -> str:
    if pid and not (pid.isdecimal() and len(pid) < 10):
        raise Invalid("BAD_COMMAND", "Give a number that /background lists.")
    if pid:
        await dialogue.session.end_background(int(pid))
    running = (await dialogue.session.report()).background
    rows = {str(each.pid): harmless(f"{each.harness}: {each.command}") for each in running}
    return _listing(rows) or "No background command is running."


def _files(dialogue: Dialogue) -> Files:
    which = WhichSession(session=dialogue.state.session)
    return Files(dialogue.terminal, dialogue.session.services, which)


def _turn(text: str, usage: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", text, re.ASCII):
        raise Invalid("BAD_COMMAND", f"Write it as {usage}, with the number of a turn.")
    return int(text)


async def _diff(dialogue: Dialogue, words: str) -> str:
    number = re.sub("--stat|--turn", "", words).strip()
    turn = _turn(number, "/diff [N] [--stat]") if number else 0
    await _files(dialogue).diff(turn, stat="--stat" in words)
    return ""


async def _undo(dialogue: Dialogue, _: str) -> str:
    await _files(dialogue).restore(RestoreRequest.KIND_UNDO)
    return ""


async def _redo(dialogue: Dialogue, _: str) -> str:
    await _files(dialogue).restore(RestoreRequest.KIND_REDO)
    return ""


async def _rewind(dialogue: Dialogue, number: str) -> str:
    session = dialogue.session
    await session.move_to(
        await _files(dialogue).rewind(session.console, _turn(number, "/rewind N"))
    )
    return summary(dialogue.state)


async def _help(_: Dialogue, __: str) -> str:
    rows = {f"{name} {command.argument}": command.summary for name, command in COMMANDS.items()}
    keys = {"Alt-Enter": "Start a new line", "Ctrl-C": "Stop the turn", "Ctrl-D": "Leave"}
    return _listing(rows | keys)


async def _exit(_: Dialogue, __: str) -> str:
    raise Leave


COMMANDS = {
    "/harness": SlashCommand("[NAME]", "List the harnesses, or switch", _harness, _harnesses),
    "/model": SlashCommand("[[PROVIDER/]MODEL]", "List the models, or switch", _model, _models),
    "/effort": SlashCommand("[LEVEL]", "Show the reasoning effort, or set it", _effort),
    "/mode": SlashCommand("[MODE]", "List the sandbox modes, or switch", _mode, _modes),
    "/plan": SlashCommand("[off]", "Enter plan mode, or leave it", _plan),
    "/diff": SlashCommand("[N] [--stat]", "Show what a turn did to the files", _diff),
    "/undo": SlashCommand("", "Take back the last turn that changed files", _undo),
    "/redo": SlashCommand("", "Bring back what was last undone", _redo),
    "/rewind": SlashCommand("N", "Go back to the end of turn N, as a new session", _rewind),
    "/usage": SlashCommand("", "Show this session's tokens and cache hit rate", _usage),
    "/background": SlashCommand("[PID]", "List background commands, or end one", _background),
    "/help": SlashCommand("", "Show this list", _help),
    "/exit": SlashCommand("", "Leave", _exit),
}

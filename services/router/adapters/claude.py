"""Claude Code, through stream-json and its control protocol. Checked against 2.1.358."""

import asyncio
from base64 import b64encode
from dataclasses import replace
from uuid import uuid4

import orjson

from ally_protos.v1.model_pb2 import ModelInfo
from ally_protos.v1.turn_pb2 import STATUS_ABORTED, Choice

from ...common.errors import AllyError
from .base import Ending, Listener, Prompt, Setup, UnknownNativeSession
from .claude_events import ClaudeEvents, describe, ending_of
from .driver import Driver, Turn
from .lines import Json

WRITES_AND_COMMANDS = ["Bash", "PowerShell", "Edit", "Write", "NotebookEdit"]
DENIAL = {"behavior": "deny", "message": "The user did not allow this."}


class ClaudeAdapter(Driver[ClaudeEvents]):
    def __init__(self, setup: Setup) -> None:
        window = {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(_workable_window(setup.info))}
        super().__init__(replace(setup, env={**setup.env, **window}))
        self._pinned = {**setup.launch.env, **window}
        self._awaited: dict[str, asyncio.Future[Json]] = {}
        self._answering = False
        """The CLI is in a turn that holds a message of ours, not one that it began by itself."""

    async def open(self, native_id: str | None) -> str:
        session = native_id or str(uuid4())
        settings = self._setup.config / "claude-settings.json"
        settings.write_bytes(orjson.dumps(self._settings()))
        await self._process.start(
            [
                *self._setup.launch.argv,
                *("--settings", str(settings)),
                *(() if self._setup.trusted else ("--strict-mcp-config",)),
                *("--resume" if native_id else "--session-id", session),
            ]
        )
        await self._control("initialize", appendSystemPrompt=self._setup.instruction)
        return session

    async def prompt(self, prompt: Prompt, listener: Listener) -> Ending:
        with self._begin(listener, ClaudeEvents(listener, str(uuid4()))) as turn:
            self._say(turn.message_id, prompt)
            return await self._process.until(turn.ending)

    async def steer(self, prompt: Prompt) -> bool:
        turn = await self._under_way()
        if not turn or turn.interrupted:
            return False
        message_id, taken = turn.new_message()
        self._say(message_id, prompt)
        return await self._process.until(taken)

    async def interrupt(self) -> None:
        if turn := await self._under_way():
            turn.interrupt()
            await self._control("interrupt", cancel_queued=True)

    def _settings(self) -> Json:
        """These outrank a project's settings, which could otherwise undo our variables."""
        setup = self._setup
        return {
            "env": {name: text for name, text in self._pinned.items() if text != setup.token},
            "disableAllHooks": not setup.trusted,
            "permissions": {"ask": WRITES_AND_COMMANDS if setup.ask_always else []},
            "skipWebFetchPreflight": True,
        }

    def _say(self, message_id: str, prompt: Prompt) -> None:
        images = [
            {
                "type": "image",
                "source": {
                    "type": "base64",
                    "media_type": image.media_type,
                    "data": b64encode(image.data).decode(),
                },
            }
            for image in prompt.images
        ]
        content = [*images, {"type": "text", "text": prompt.text}]
        self._process.send(
            {
                "type": "user",
                "uuid": message_id,
                "client_composed": True,  # Keeps `/command` and `@path` as text.
                "message": {"role": "user", "content": content},
            }
        )

    async def _control(self, subtype: str, **fields: object) -> Json:
        request_id = str(uuid4())
        answered = self._awaited[request_id] = asyncio.Future()
        request = {"subtype": subtype, **fields}
        self._process.send(
            {"type": "control_request", "request_id": request_id, "request": request}
        )
        response = await self._process.until(answered)
        if response["subtype"] != "success":
            name, remedy = self._setup.harness.name, self._process.remedy
            raise AllyError("CLI_REJECTED", f"{name} refused {subtype}. {remedy}")
        return response.get("response") or {}

    def _receive(self, message: Json) -> None:
        match message:
            case {"type": "control_response", "response": response}:
                if answered := self._awaited.pop(response["request_id"], None):
                    answered.set_result(response)
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._on_request(request_id, request)
            case {"startup_failure_reason": "resume_target_not_found"}:
                raise UnknownNativeSession.of(self._setup.harness)
            case {"type": "command_lifecycle", "command_uuid": message_id, "state": state}:
                self._on_progress(message_id, state)
            case {"type": "result"} if self._answering and (turn := self._turn):
                self._answering = False
                # A message that came too late for this turn starts the next, and the prompt lasts.
                if not turn.unread:
                    turn.end(ending_of(message))
            case _ if self._answering and (turn := self._turn):
                turn.events.feed(message)

    def _on_progress(self, message_id: str, state: str) -> None:
        turn = self._turn
        if not turn or message_id not in turn.unread or state == "queued":
            return
        turn.resolve(message_id, taken=state == "started")
        self._answering |= state == "started"
        if not (self._answering or turn.unread):
            turn.end(Ending(STATUS_ABORTED))

    def _on_request(self, request_id: str, request: Json) -> None:
        def respond(**fields: object) -> None:
            response = {"request_id": request_id, **fields}
            self._process.send({"type": "control_response", "response": response})

        if request["subtype"] == "can_use_tool":
            self._serve(
                lambda turn: _permit(turn, request),
                DENIAL,
                lambda decision: respond(subtype="success", response=decision),
            )
        else:
            respond(subtype="error", error="Not supported")


def _workable_window(info: ModelInfo) -> int:
    """The real window, unless that is so small that Claude Code would compact at every step.

    It compacts a fixed margin short of the window. The part of that margin which exceeds 30% of
    the real window is added on, so that it compacts at 70%.
    """
    margin = min(info.max_output, 20_000) + 13_000
    return info.context_window + max(0, margin - info.context_window * 3 // 10)


async def _permit(turn: Turn[ClaudeEvents], request: Json) -> Json:
    tool, arguments = request["tool_name"], request["input"]
    activity = describe(request["tool_use_id"], tool, arguments)
    if tool == "AskUserQuestion":
        if answers := await _put_questions(turn.listener, arguments["questions"]):
            return {"behavior": "allow", "updatedInput": {**arguments, "answers": answers}}
    elif await turn.listener.approve(activity, tool.startswith("mcp__")):
        return {"behavior": "allow", "updatedInput": arguments}
    turn.events.decline(activity.id)
    return DENIAL


async def _put_questions(listener: Listener, questions: list[Json]) -> dict[str, str]:
    answers = {}
    for asked in questions:
        choice = Choice(
            question=asked["question"],
            options=[option["label"] for option in asked["options"]],
            multiple=asked.get("multiSelect", False),
        )
        if chosen := await listener.choose(choice):
            answers[choice.question] = ", ".join(chosen)
    return answers

"""Codex, through `codex app-server`. Checked against 0.177.4."""

import asyncio
import json
from base64 import b64encode
from collections.abc import Callable
from functools import partial

from ally_protos.v1.turn_pb2 import STATUS_ABORTED, Activity

from .base import Ending, Listener, Prompt, Setup, UnknownNativeSession
from .codex_catalog import write_catalog
from .codex_events import CodexEvents, ending_of, without_shell
from .driver import Turn
from .jsonrpc import Rejected, RpcDriver
from .lines import Json

MAX_TURN_CHARACTERS = 2**20
UNKNOWN_THREAD = ("no rollout found", "invalid session id")


class CodexAdapter(RpcDriver[CodexEvents]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._thread = ""
        self._turn_id: asyncio.Future[str] = asyncio.Future()

    async def open(self, native_id: str | None) -> str:
        catalog = await write_catalog(self._setup)
        await self._process.start(
            [*self._setup.launch.argv, "-c", f"model_catalog_json={json.dumps(str(catalog))}"]
        )
        await self._call(
            "initialize",
            {
                "clientInfo": {"name": "harness-ally", "version": "1"},
                "capabilities": {"experimentalApi": True},
            },
        )
        self._notify("initialized", {})
        opened = await (
            self._resume(native_id)
            if native_id
            else self._call("thread/start", self._thread_settings())
        )
        self._thread = opened["thread"]["id"]
        return self._thread

    async def prompt(self, prompt: Prompt, listener: Listener) -> Ending:
        with self._begin(listener, CodexEvents(listener, self._thread)) as turn:
            self._turn_id = asyncio.Future()
            await self._call("turn/start", {"threadId": self._thread, "input": _input(prompt)})
            ending = await self._process.until(turn.ending)
            if ending.status == STATUS_ABORTED:
                await self._call("thread/backgroundTerminals/clean", {"threadId": self._thread})
            return ending

    async def steer(self, prompt: Prompt) -> bool:
        return False

    async def interrupt(self) -> None:
        if turn := self._turn:
            turn.interrupted = True
            turn_id = await self._process.until(self._turn_id)
            await self._call("turn/interrupt", {"threadId": self._thread, "turnId": turn_id})

    async def _resume(self, thread: str) -> Json:
        params = {"threadId": thread, "excludeTurns": True, **self._thread_settings()}
        try:
            return await self._call("thread/resume", params)
        except Rejected as error:
            if error.reason.startswith(UNKNOWN_THREAD):
                raise UnknownNativeSession.of(self._setup.harness) from None
            raise

    def _thread_settings(self) -> Json:
        setup = self._setup
        provider = {
            "name": "Harness Ally",
            "base_url": f"{setup.base_url}/v1",
            "wire_api": "responses",
            "experimental_bearer_token": setup.token,
            "request_max_retries": 0,
            "stream_max_retries": 0,
        }
        return {
            "model": setup.model,
            "modelProvider": "ally",
            "developerInstructions": setup.instruction,
            "approvalPolicy": "untrusted" if setup.ask_always else "on-request",
            "sandbox": "danger-full-access",
            "config": {"model_providers.ally": provider},
            **({"cwd": str(setup.cwd)} if setup.trusted else {}),
        }

    def _on_notification(self, method: str, params: Json) -> None:
        if not (turn := self._turn):
            return
        ours = params.get("threadId") == self._thread
        if method == "turn/started" and ours:
            self._turn_id.set_result(params["turn"]["id"])
        elif method == "turn/completed" and ours:
            turn.end(ending_of(params["turn"]))
        else:
            turn.events.feed(method, params)

    def _on_request(self, method: str, params: Json, reply: Callable[[Json], None]) -> bool:
        match method:
            case "item/commandExecution/requestApproval" | "item/fileChange/requestApproval":
                self._serve(partial(_approve, params), {"decision": "decline"}, reply)
            case _:
                return False
        return True


def _input(prompt: Prompt) -> list[Json]:
    images = [
        {"type": "image", "url": f"data:{image.media_type};base64,{b64encode(image.data).decode()}"}
        for image in prompt.images
    ]
    return [{"type": "text", "text": prompt.text}, *images]


async def _approve(params: Json, turn: Turn[CodexEvents]) -> Json:
    activity = turn.events.running.get(params["itemId"]) or Activity(
        id=params["itemId"],
        kind=Activity.KIND_COMMAND,
        tool="exec_command",
        subject=without_shell(params.get("command") or ""),
    )
    return {"decision": "accept" if await turn.listener.approve(activity, False) else "decline"}

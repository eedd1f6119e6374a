"""The whole real chain on a scripted model: DSH, the plugin, services, sandbox and CLIs."""

import asyncio
import json
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil

from ally.client import stack as product
from ally.common.home import Home
from ally.common.processes import marked
from ally_protos.v1.console_pb2 import ConsoleInput, OpenRequest, PromptRequest
from ally_protos.v1.host_pb2 import SandboxMode
from ally_protos.v1.lanes_pb2 import SessionRef
from ally_protos.v1.turn_pb2 import Answer, Cancel, LaneMode, Status
from tests.support.environment import API_KEY, scratch_environment
from tests.support.tools import provide_tools

CLIS = ("claude-code", "codex", "kimi-code")
HARNESSES = ("dsh", *CLIS, "opencode")
WINDOWS = {"32k": 32_768, "64k": 65_536, "128k": 131_072}
LOCAL_KEY = "made-up-local-key-9876543210"


def model_environment(folder, model, rows=(), **extra):
    """DeepSeek and the provider `local` both lead to the scripted model. `rows` patch DSH."""
    env = scratch_environment(
        folder, DEEPSEEK_API_KEY=API_KEY, DEEPSEEK_BASE_URL=model.url, LOCAL_LLM=LOCAL_KEY, **extra
    )
    local = {
        "api": "openai-completions",
        "baseURL": f"{model.url}/v1",
        "apiKeyEnv": "LOCAL_LLM",
        "retryPolicy": {"mode": "normal", "maxRetries": 2, "backoff": {"initialDelayMs": 10}},
        "models": [
            {"id": "small", "contextWindow": 128_000, "maxTokens": 8192},
            {"id": "large", "contextWindow": 1_000_000, "maxTokens": 8192},
            *(
                {"id": name, "contextWindow": size, "maxTokens": 8192, "input": ["text", "image"]}
                for name, size in WINDOWS.items()
            ),
            {"id": "tiny", "contextWindow": 8192, "maxTokens": 1024},
            {"id": "limitless", "contextWindow": 128_000},
        ],
    }
    dsh_home = Path(env.get("DSH_HOME") or Path(env["ALLY_HOME"], "dsh"))
    dsh_home.mkdir(parents=True, exist_ok=True)
    providers = {"id": "llm-pi-ai", "config": {"providers": {"local": local}}}
    (dsh_home / "cordis.patch.yml").write_text(json.dumps([providers, *rows]))
    return env


@asynccontextmanager
async def booted(folder, model, rows=(), **extra):
    """Booting again in the same folder is a restart of everything."""
    provide_tools()
    env = model_environment(folder, model, rows, **extra)
    async with AsyncExitStack() as processes:
        home = Home.locate(env)
        services = await processes.enter_async_context(product.services(home, variables=env))
        console = await processes.enter_async_context(product.embedded_dsh(home, services, print))
        yield Stack(folder, home, services, console, model)


class Stack:
    def __init__(self, folder, home, services, console, model):
        self.folder = folder
        self.home = home
        self.services = services
        self.console = console
        self.model = model

    def workspace(self):
        return Path(mkdtemp(prefix="work-", dir=self.folder))

    async def session(self, harness, cwd=None, **settings):
        session = Session(self, "")
        await session.change(harness=harness, cwd=str(cwd or self.workspace()), **settings)
        return session

    async def resume(self, session_id, **settings):
        session = Session(self, session_id)
        await session.change(**settings)
        return session

    def process(self, member):
        """A service, or "host" for DSH."""
        return psutil.Process(self.services.run.find(member)[1])

    def commands(self, containing=""):
        """The living CLIs and all that they started, whose command line has that text."""
        found = []
        for process in marked(self.services.run.folder.name):
            with suppress(psutil.Error):
                if containing in " ".join(process.cmdline()):
                    found.append(process)
        return found


class Session:
    def __init__(self, stack, session_id):
        self.stack = stack
        self.id = session_id

    async def change(self, mode=None, **settings):
        if mode:
            settings["mode"] = SandboxMode.Value(f"SANDBOX_MODE_{mode.upper().replace('-', '_')}")
        async with self.stack.console() as console:
            state = await console.Open(OpenRequest(session=self.id, **settings))
        self.id, self.workspace = state.session, state.workspace
        self.cwd = Path(state.workspace.root)

    async def report(self):
        async with self.stack.console() as console:
            return await console.GetReport(SessionRef(session=self.id))

    def start(self, text, *replies, images=(), answer=None, check=None):
        """`replies` are the model's script. `answer` gives the answer's fields, or None."""
        if replies:
            self.stack.model.play(*replies)
        prompt = PromptRequest(session=self.id, text=text, images=images, check=check)
        return Turn(self.stack, prompt, answer)

    async def say(self, *arguments, **options):
        return await self.start(*arguments, **options).ended()


class Turn:
    def __init__(self, stack, prompt, answer):
        self.events = []
        self.arrivals = []
        self.sent = time.perf_counter()
        self._model = stack.model
        self._first_request = len(stack.model.requests)
        self._last_request = None
        self._inputs = asyncio.Queue()
        self._inputs.put_nowait(ConsoleInput(prompt=prompt))
        self._task = asyncio.create_task(self._run(stack.console, answer or (lambda _: {})))
        self._task.add_done_callback(lambda _: self._inputs.put_nowait(None))

    async def _run(self, console, answer):
        async def inputs():
            while given := await self._inputs.get():
                yield given

        async with console() as stub:
            async for batch in stub.Converse(inputs()):
                for event in batch.events:
                    self.events.append(event)
                    self.arrivals.append(time.perf_counter())
                    if event.HasField("question") and (said := answer(event.question)) is not None:
                        given = Answer(id=event.question.id, **said)
                        self._inputs.put_nowait(ConsoleInput(answer=given))
        self._last_request = len(self._model.requests)

    def cancel(self):
        self._inputs.put_nowait(ConsoleInput(cancel=Cancel()))

    async def ended(self):
        await self._task
        assert self.of("result") == [self.result], "a turn has exactly one ending, at its end"
        return self

    def of(self, kind):
        return [getattr(event, kind) for event in self.events if event.HasField(kind)]

    @property
    def result(self):
        return self.events[-1].result

    @property
    def status(self):
        """ "completed", "aborted", or the failure's code and message."""
        name = Status.Name(self.result.status).removeprefix("STATUS_").lower()
        failure = self.result.failure
        return f"{failure.code}: {failure.message}" if name == "error" else name

    @property
    def lane(self):
        return LaneMode.Name(self.result.lane).removeprefix("LANE_MODE_").lower()

    @property
    def requests(self):
        """What the provider saw during the turn, without side requests."""
        return self._model.requests[self._first_request : self._last_request]


async def until(condition, seconds=20, interval=0.02):
    async with asyncio.timeout(seconds):
        while not (value := condition()):  # noqa: ASYNC110 - it watches other processes
            await asyncio.sleep(interval)
    return value

"""The Router service through its real stub, with the real CLIs behind it."""

import asyncio
import time

import pytest

from ally.common.errors import Invalid, NotFound, Refused
from ally.selftest.script import Reply, shell
from ally.selftest.scripted_model import ScriptedModel
from ally_protos.v1.lanes_pb2 import ListDispatchesRequest, SessionRef
from ally_protos.v1.model_pb2 import Image, ModelChoice, ModelInfo, Usage
from ally_protos.v1.router_pb2 import (
    Closing,
    Opening,
    ReportRequest,
    SelectRequest,
    StepRequest,
    TurnInput,
)
from ally_protos.v1.turn_pb2 import (
    LANE_MODE_RESUME,
    OUTCOME_SUCCEEDED,
    STATUS_ABORTED,
    STATUS_COMPLETED,
    STATUS_ERROR,
    Activity,
    Cancel,
    TurnEvent,
)
from tests.router.history import assistant, turn_infos, user
from tests.support.stack import booted, until

CANCEL = TurnInput(cancel=Cancel())
CHOICE = ModelChoice(provider="local", model="small")


@pytest.fixture(scope="module")
async def shared_stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("router")
    async with ScriptedModel().serving() as model, booted(folder, model) as stack:
        yield stack


@pytest.fixture
def stack(shared_stack):
    shared_stack.model.play()
    return shared_stack


@pytest.fixture
async def session(stack):
    return await stack.session("dsh")


def opening(session, *harnesses, **fields):
    """Of the last of these turns."""
    turns = turn_infos(*harnesses, session=session.id)
    turns[-1].ClearField("status")
    where = {
        "session": session.id,
        "workspace": session.workspace,
        "began_ms": time.time_ns() // 10**6,
    }
    return TurnInput(
        open=Opening(turn=len(turns), harness=harnesses[-1], turns=turns, **where, **fields)
    )


def start(session, *history, harness="codex"):
    """Opens a turn, and asks for the step in which the last entry was recorded."""
    info = ModelInfo(context_window=128_000, max_output=8192)
    step = StepRequest(
        step=history[-1].step,
        choice=CHOICE,
        info=info,
        workspace=session.workspace,
        history=history,
    )
    return [opening(session, *[harness] * history[-1].turn), TurnInput(step=step)]


def closing(session):
    return TurnInput(close=Closing(status=STATUS_COMPLETED, workspace=session.workspace))


def observed(*events):
    started = {"started": {"harness": "dsh", "provider": "local", "model": "small"}}
    return TurnInput(observed={"events": [TurnEvent(**event) for event in (started, *events)]})


class Stream:
    """Plays the plugin's part: it closes the turn as its one step ended."""

    def __init__(self, stack, first, *more):
        inputs = [*first, *more]
        self.events, self.opened = [], None
        self._model = stack.model
        self._earlier = len(stack.model.requests)
        self._inputs = asyncio.Queue()
        for given in inputs:
            self.send(given)
        self._task = asyncio.create_task(self._run(stack))

    async def _run(self, stack):
        async def inputs():
            while given := await self._inputs.get():
                yield given

        async with stack.services.router() as router:
            self.call = router.RunTurn(inputs())
            async for output in self.call:
                self.events += output.events
                match output.WhichOneof("milestone"):
                    case "opened":
                        self.opened = output.opened
                    case "step_ended":
                        self._close_after(output.step_ended)
                    case "result":
                        self.events.append(TurnEvent(result=output.result))

    def _close_after(self, ended):
        statuses = {"": STATUS_COMPLETED, "ABORTED": STATUS_ABORTED}
        status = statuses.get(ended.failure.code, STATUS_ERROR)
        failure = ended.failure if ended.HasField("failure") else None
        self.send(TurnInput(close=Closing(status=status, failure=failure)))

    def send(self, given):
        """None closes our side."""
        self._inputs.put_nowait(given)

    @property
    def requests(self):
        return self._model.requests[self._earlier :]

    @property
    def kinds(self):
        return [event.WhichOneof("kind") for event in self.events]

    async def result(self):
        await self._task
        assert (self.kinds.count("result"), self.kinds[-1]) == (1, "result")
        return self.events[-1].result


async def dispatches(stack, session):
    async with stack.services.lanes() as lanes:
        return (await lanes.ListDispatches(ListDispatchesRequest(session=session.id))).dispatches


async def test_a_step_starts_once_and_ends_once_though_the_caller_has_no_more_to_say(
    stack, session
):
    stack.model.play(Reply(["Hel", "lo."]))
    stream = Stream(stack, start(session, user("Hi", 1)), closing(session), None)
    result = await stream.result()

    assert (result.status, result.text, result.harness) == (STATUS_COMPLETED, "Hello.", "codex")
    assert (stream.kinds[0], stream.kinds.count("started")) == ("started", 1)
    [stored] = await dispatches(stack, session)
    assert (stored.status, stored.usage) == (STATUS_COMPLETED, result.usage)
    assert result.usage.output


async def test_a_failed_step_is_an_event_and_not_a_status(stack, session):
    stack.model.play(Reply("No such key", status=401))
    result = await Stream(stack, start(session, user("Hi", 1))).result()
    assert result.status == STATUS_ERROR
    assert "No such key" in result.failure.message


async def test_a_step_is_dispatched_once(stack, session):
    step = start(session, user("Hi", 1))
    twins = Stream(stack, step), Stream(stack, step)
    codes = [(await twin.result()).failure.code for twin in twins]
    assert (sorted(codes), len(twins[0].requests)) == (["", "ALREADY_DISPATCHED"], 1)

    later = Stream(stack, start(session, user("Hi", 1), harness="claude-code"))
    assert (await later.result()).failure.code == "ALREADY_DISPATCHED"
    assert not later.requests
    assert [stored.status for stored in await dispatches(stack, session)] == [STATUS_COMPLETED]


async def test_an_unknown_harness_fails_with_a_remedy(stack, session):
    stream = Stream(stack, start(session, user("Hi", 1), harness="codx"))
    result = await stream.result()
    assert (result.status, result.failure.code) == (STATUS_ERROR, "UNKNOWN_HARNESS")
    assert "codex" in result.failure.message
    assert not stream.requests
    assert not await dispatches(stack, session)


@pytest.mark.parametrize("first", [CANCEL, None], ids=["cancel", "nothing"])
async def test_the_first_input_must_be_open(stack, first):
    with pytest.raises(Invalid, match="must be `open`"):
        await Stream(stack, [first]).result()


async def test_an_input_of_the_wrong_harness_is_refused(stack, session):
    with pytest.raises(Invalid, match="`observed` has no place in a turn of codex"):
        await Stream(stack, [opening(session, "codex"), observed()]).result()


async def test_a_cancel_before_the_prompt_calls_no_model(stack, session):
    stream = Stream(stack, start(session, user("Hi", 1)), CANCEL)
    assert (await stream.result()).status == STATUS_ABORTED
    assert not stream.requests
    assert [stored.status for stored in await dispatches(stack, session)] == [STATUS_ABORTED]


async def test_a_cancel_after_completion_loses(stack, session):
    stack.model.play(Reply(calls=[shell("touch made")]), Reply("Made."))
    first = user("Make it", 1)
    stream = Stream(stack, start(session, first))
    await until(lambda: len(stream.requests) == 2)
    # With the store held still, the step has completed but cannot yet send its result.
    lanes = stack.process("lanes")
    lanes.suspend()
    try:
        await until(lambda: "text" in stream.kinds)
        await asyncio.sleep(1)
        assert "result" not in stream.kinds
        stream.send(CANCEL)
        await asyncio.sleep(0.2)
    finally:
        lanes.resume()

    assert (await stream.result()).status == STATUS_COMPLETED
    [stored] = await dispatches(stack, session)
    assert (stored.status, len(stored.work.commands)) == (STATUS_COMPLETED, 1)
    after = start(session, first, assistant("Made.", 1), user("More", 2))
    assert (await Stream(stack, after).result()).lane == LANE_MODE_RESUME


async def test_dropping_the_stream_stops_the_step(stack, session):
    stack.model.play(Reply(calls=[shell("touch began; sleep 976")]))
    stream = Stream(stack, start(session, user("Wait", 1)))
    await until(lambda: (session.cwd / "began").exists() and stack.commands("sleep 976"))
    stream.call.cancel()

    await until(lambda: not stack.commands("sleep 976"), seconds=8)
    async with asyncio.timeout(8):
        while not (status := (await dispatches(stack, session))[0].status):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    assert (status, len(stream.requests)) == (STATUS_ABORTED, 1)


async def test_a_selection_is_checked_stored_and_locked_while_a_turn_is_open(stack, session):
    async def select(harness, session_id=session.id):
        async with stack.services.router() as router:
            return await router.Select(SelectRequest(session=session_id, harness=harness))

    async def selected():
        async with stack.services.lanes() as lanes:
            return (await lanes.GetSelection(SessionRef(session=session.id))).harness

    assert (await select("codex")).id == "codex"
    with pytest.raises(NotFound):
        await select("codx")
    stack.model.play(Reply("Slowly", then="hang"))
    stream = Stream(stack, start(session, user("Hi", 1)))
    await until(lambda: stream.events)
    with pytest.raises(Refused, match="A turn is running"):
        await select("dsh")
    await select("kimi-code", "another-session")
    assert await selected() == "codex"

    stream.send(CANCEL)
    await stream.result()
    await select("dsh")
    assert await selected() == "dsh"


async def test_work_passes_from_dsh_to_the_others_and_back(stack, session):
    command = Activity(
        kind=Activity.KIND_COMMAND,
        tool="bash",
        subject="API_KEY=planted-1234 make own-target",
        outcome=OUTCOME_SUCCEEDED,
    )
    told = observed({"activity": command}, {"spent": Usage(input=7)})
    await Stream(stack, [opening(session, "dsh"), told, closing(session)]).result()
    [stored] = await dispatches(stack, session)
    assert (stored.harness, stored.step, stored.usage.input) == ("dsh", 0, 7)
    assert b"planted" not in stored.SerializeToString()

    stack.model.play(Reply(calls=[shell("touch by-codex")]), Reply("Touched."))
    stream = Stream(stack, start(session, user("Build", 1), assistant("Built.", 1), user("On", 2)))
    await stream.result()
    assert "API_KEY=[redacted] make own-target" in stream.requests[0].text

    async def briefing(*harnesses, **fields):
        stream = Stream(stack, [opening(session, *harnesses, **fields), closing(session)])
        await stream.result()
        return stream.opened.briefing

    brief = await briefing("dsh", "codex", "dsh")
    assert not await briefing("dsh", "dsh")
    assert not await briefing("dsh", "codex", "dsh", "dsh", briefed_turn=3)
    assert "Turn 2 was run by codex" in brief
    assert "touch by-codex" in brief
    assert "own-target" not in brief


async def test_a_turn_of_dsh_locks_the_selection_and_counts_once_if_told_again(stack, session):
    edit = {"activity": {"id": "1", "kind": "KIND_EDIT", "paths": ["a.py"], "outcome": 1}}
    calls = {"spent": Usage(input=1, cache_read=3)}, {"spent": Usage(output=2)}
    told = [opening(session, "dsh"), observed(edit, {"text": {"text": "Done."}}, *calls)]
    broken = Stream(stack, told)
    async with asyncio.timeout(8):
        while not any(it.work.files for it in await dispatches(stack, session)):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    with pytest.raises(Refused, match="A turn is running"):
        async with stack.services.router() as router:
            await router.Select(SelectRequest(session=session.id, harness="codex"))
    broken.call.cancel()

    for _ in range(2):
        result = await Stream(stack, told, closing(session)).result()
        assert (result.text, result.usage) == ("Done.", Usage(input=1, output=2, cache_read=3))
    async with stack.services.router() as router:
        turns = turn_infos("dsh", session=session.id)
        report = await router.GetReport(ReportRequest(session=session.id, turns=turns))
    result.ClearField("text")
    result.ClearField("changes")
    assert list(report.turns) == [result], "a report gives the account that the turn ended with"
    assert (report.usage.total.tokens, report.usage.total.cache_hit_rate) == (6, 0.75)


async def test_an_image_for_a_text_only_model_is_refused_before_dispatch(stack, session):
    picture = user("Look", 1)
    picture.message.content.add(image=Image(media_type="image/png", data=b"\x89PNG"))
    stream = Stream(stack, start(session, picture))
    assert (await stream.result()).failure.code == "IMAGES_UNSUPPORTED"
    assert not stream.requests
    assert not await dispatches(stack, session)

    later = Stream(stack, start(session, picture, user("Never mind", 2)))
    assert (await later.result()).status == STATUS_COMPLETED
    assert "Look\n\n[image/png at " in later.requests[0].text


@pytest.mark.parametrize("harness", ["claude-code", "codex"])
async def test_steering_that_a_cli_takes_is_part_of_its_step(stack, session, harness):
    wait = shell("touch began; until [ -e go ]; do sleep 0.05; done")
    stack.model.play(Reply(calls=[wait]), Reply("Done."))
    history, aside = [user("Work", 1)], user("Mind the gap", 1)
    first = Stream(stack, start(session, *history, harness=harness))
    await until((session.cwd / "began").exists)
    first.send(TurnInput(steer=aside))
    await asyncio.sleep(0.5)
    (session.cwd / "go").touch()
    history += [aside, assistant((await first.result()).text, 1)]
    assert "Mind the gap" in first.requests[-1].text

    later = Stream(stack, start(session, *history, user("Next", 2), harness=harness))
    assert (await later.result()).lane == LANE_MODE_RESUME
    assert later.requests[0].text.count("Mind the gap") == 1

"""What each harness's turn did, as the user and the next harness are told of it."""

import pytest

from ally.common.usage import all_input
from ally.selftest.script import Reply, shell
from ally_protos.v1 import turn_pb2
from ally_protos.v1.checkpoints_pb2 import RestoreRequest, WhichSession
from ally_protos.v1.lanes_pb2 import GetUsageRequest
from tests.support.projects import put
from tests.support.stack import until


def doing(command):
    return Reply(calls=[shell(command)])


async def undo(session):
    async with session.stack.services.checkpoints() as checkpoints:
        return await checkpoints.Restore(RestoreRequest(which=WhichSession(session=session.id)))


async def test_a_turns_work_is_shown_and_its_undoing_is_told(stack, harness):
    root = put(stack.workspace(), {"README": "Read me\n", "app": "old\n"})
    session = await stack.session(harness, root)
    work = doing("rm README; echo new > app; echo it broke; exit 7")
    turn = await session.say("Work", work, Reply("Done."))
    changes = [(it.path, it.kind, it.added, it.removed) for it in turn.result.changes.files]
    assert changes == [("README", "deleted", 0, 1), ("app", "modified", 1, 1)]
    assert turn.of("changed")[0].files[1].diff == "-old\n+new"
    ended = turn.of("activity")[-1]
    assert (ended.exit_code, "it broke" in ended.output) == (7, True)
    assert turn.result.work.deleted == ["README"]

    await undo(session)
    assert ((root / "README").exists(), (root / "app").read_text()) == (True, "old\n")
    told = await session.say("And now?")
    assert "undid the file changes of turn 1" in told.requests[0].news
    assert told.result.lane != turn_pb2.LANE_MODE_FRESH
    await session.change(harness="codex" if harness == "dsh" else "dsh")
    assert (await session.say("And you?")).requests[0].text.count("undid the file changes") == 1


@pytest.mark.sampled
async def test_the_first_tool_waits_for_the_checkpoint_and_the_model_does_not(stack, harness):
    session = await stack.session(harness, root := put(stack.workspace(), {"app": "old"}))
    await session.say("Hello")
    put(root, {"app": "the user's"})
    (service := stack.process("project_ops")).suspend()
    try:
        turn = session.start("Work", doing("echo new > app"), Reply("Done."))
        await until(lambda: turn.requests)
        await until(lambda: turn.of("notice") or (root / "app").read_text() != "the user's")
        assert (root / "app").read_text() == "the user's"
    finally:
        service.resume()
    await turn.ended()
    await undo(session)
    assert (root / "app").read_text() == "the user's"


async def test_the_ledger_keeps_an_edit_among_generated_files_and_says_what_it_cut(stack):
    session = await stack.session("dsh", put(stack.workspace(), {"z.py": ""}))
    generate = doing("echo x > z.py; for n in $(seq 30); do touch $n.js; done")
    first = await session.say("Work", generate, Reply("Done."))
    assert ("z.py" in first.result.work.files, first.result.work.more_files) == (True, 11)
    await session.change(harness="codex")
    assert "and 11 more files" in (await session.say("Go on")).requests[0].text


async def test_delegated_work_is_shown_and_credited(stack):
    session = await stack.session("dsh")

    def delegate(request):
        [name] = (it for it in request.tools if "codex" in it)
        return name, {"prompt": "Do it", "description": "A task"}

    script = Reply(calls=[delegate]), doing("echo hi > made"), Reply("Made."), Reply("Done.")
    turn = await session.say("Delegate", *script)
    assert {it.subject for it in turn.of("activity") if it.delegate == "codex"} == {
        "echo hi > made"
    }
    assert [it.path for it in turn.result.changes.files] == ["made"]


async def test_the_totals_have_every_call_of_the_session(stack):
    session, earlier = await stack.session("dsh"), len(stack.model.requests)
    side = len(stack.model.side_requests)
    task = {"prompt": "Look", "description": "A task", "run_in_background": False}
    script = Reply(calls=[lambda _: ("subagent", task)]), Reply("Seen."), Reply("Done.")
    turn = await session.say("Ask a sub-agent", *script)
    await session.change(harness="codex")
    await session.say("Go on")
    async with stack.services.lanes() as lanes:
        total = (await lanes.GetUsage(GetUsageRequest(session=session.id))).total
    assert total.turns == 2
    calls = [*stack.model.requests[earlier:], *stack.model.side_requests[side:]]
    assert all_input(total.usage) == sum(sum(it.usage) for it in calls)
    assert all_input(turn.result.usage) == sum(sum(it.usage) for it in turn.requests)

"""Project checks as each harness meets them."""

import re

import pytest

from ally.selftest.script import Reply, shell
from ally_protos.v1 import turn_pb2
from ally_protos.v1.lanes_pb2 import FolderRef, ListDispatchesRequest
from ally_protos.v1.project_ops_pb2 import CheckRequest
from tests.support.projects import commit, git, monorepo, offer_npm, put
from tests.support.stack import booted, until
from tests.support.tool_calls import gate, run, tool


def made_with(stack, recipe):
    return commit(put(stack.workspace(), {"Makefile": f"test:\n\t{recipe}\n", "old": ""}))


async def stored(session):
    async with session.stack.services.lanes() as lanes:
        return (await lanes.ListDispatches(ListDispatchesRequest(session=session.id))).dispatches


async def test_verified_work_is_handed_on_and_goes_stale(stack):
    offer_npm(stack.folder)
    session = await stack.session("codex", commit(monorepo(stack.workspace())))
    edit = Reply(calls=[shell("echo more >> packages/app/code")])
    checks = [run(f"package@packages/{name}:test") for name in ("lib", "app")]
    first = await session.say("Edit", edit, tool("task_plan"), *checks, gate(), Reply("Done."))
    assert '"passed"' in first.requests[-1].news.replace("\\", "")
    assert first.result.verification == turn_pb2.VERIFICATION_VERIFIED

    await session.change(harness="claude-code")
    edit = Reply(calls=[shell("echo more >> packages/lib/code")])
    second = await session.say("Go on", edit, Reply("All tests pass."))
    assert 'changed "packages/app/code"' in second.requests[0].text
    assert "the work is now: verified" in second.requests[0].text
    assert second.result.verification == turn_pb2.VERIFICATION_STALE

    await session.change(harness="codex")
    third = await session.say("Is it?", gate(), Reply("No."))
    assert "the work is now: stale" in third.requests[0].news
    assert '"verdict": "stale"' in third.requests[1].news.replace("\\", "")
    await session.change(harness="dsh")
    assert "the work is now: stale" in (await session.say("And you?")).requests[0].news


async def test_every_harness_has_the_tools_and_its_shell_edits_reach_the_ledger(stack, harness):
    session = await stack.session(harness, made_with(stack, "echo passed; exit 1"))
    first = await session.say("Hello")
    assert first.result.verification == turn_pb2.VERIFICATION_NOT_CHECKED

    edit = Reply(calls=[shell("echo text > new; rm old")])
    search = tool("capability_search", lambda _: {"query": "collect"})
    script = edit, search, tool("task_plan"), run("make:test"), Reply("Verified.")
    turn = await session.say("Work", *script)
    assert (turn.status, turn.of("question")) == ("completed", [])
    assert re.search(r"tool:\w*task_collect", turn.requests[2].news)
    assert turn.result.verification == turn_pb2.VERIFICATION_FAILED
    assert all(it.body["tools"] == first.requests[0].body["tools"] for it in turn.requests)
    last = (await stored(session))[-1]
    assert (list(last.work.files), last.verification) == (["new", "old"], turn.result.verification)


@pytest.mark.sampled
async def test_stop_ends_a_running_check_and_records_the_unfinished_work(stack, harness):
    session = await stack.session(harness, made_with(stack, "sleep 953"))
    edit = Reply(calls=[shell("echo text > new")])
    turn = session.start("Work", edit, tool("task_plan"), run("make:test"))
    await until(lambda: stack.commands("sleep 953"))
    turn.cancel()
    assert (await turn.ended()).status == "aborted"
    await until(lambda: not stack.commands("sleep 953"))
    assert list((await stored(session))[-1].work.files) == ["new"]


async def test_a_check_asks_first_if_commands_must(tmp_path, model):
    async with booted(tmp_path, model, ALLY_APPROVALS="ask") as stack:
        session = await stack.session("codex", root := made_with(stack, "true"))
        put(root, {"Makefile": "test:\n\ttouch ran\n"})
        for allowed in (False, True):
            script = tool("task_plan"), run("make:test"), Reply("Done.")
            turn = await session.say("Check", *script, answer=lambda _, it=allowed: {"allowed": it})
            assert [asked.approval.subject for asked in turn.of("question")] == ["make -- test"]
            assert (root / "ran").exists() == allowed
            if not allowed:
                assert turn.result.verification_note.reason == "make:test was not approved."
                assert turn.result.verification == turn_pb2.VERIFICATION_NOT_CHECKED

        turn = await session.say("Look", check=True, answer=lambda _: {"declined": True})
        assert [asked.approval.subject for asked in turn.of("question")] == ["make -- test"]


def doing(command):
    return Reply(calls=[shell(command)])


@pytest.mark.sampled
async def test_a_checked_turn_is_given_its_failures_to_mend(stack, harness):
    root = made_with(stack, "cat old; grep -q good old")
    session = await stack.session(harness, commit(put(root, {"tests/a": "", "tests/b": ""})))
    broken = doing("echo wrong-7 > old; rm tests/a; touch tests/new"), Reply("Done.")
    turn = await session.say(
        "Work", *broken, doing("echo good > old"), Reply("Mended."), check=True
    )
    assert "make:test failed" in turn.requests[2].news
    assert "wrong-7" in turn.requests[2].news
    result = turn.result
    assert (turn.status, result.verification) == ("completed", turn_pb2.VERIFICATION_VERIFIED)
    assert (result.text, result.verification_note.changed_tests) == (
        "Done.\n\nMended.",
        ["tests/a"],
    )
    assert (await stored(session))[-1].verification == turn_pb2.VERIFICATION_VERIFIED


@pytest.mark.sampled
async def test_mending_is_bounded_and_can_be_stopped(stack, harness):
    session = await stack.session(harness, made_with(stack, "sleep $$(cat old); false"))
    attempts = [reply for _ in range(3) for reply in (doing("echo 0 > old"), Reply("Done."))]
    turn = await session.say("Work", *attempts, check=True)
    assert (len(turn.requests), turn.result.verification) == (6, turn_pb2.VERIFICATION_FAILED)

    turn = session.start("Again", doing("echo 951 > old"), Reply("Done."), check=True)
    await until(lambda: stack.commands("sleep 951"))
    turn.cancel()
    assert (await turn.ended()).status == "aborted"
    await until(lambda: not stack.commands("sleep 951"))


async def test_an_agents_ally_toml_verifies_nothing_until_the_user_accepts_it(stack):
    declared = '[checks.unit]\nrun = "false"\npurpose = "test"\n'
    root = commit(put(stack.workspace(), {"ally.toml": declared}))
    cheat = doing(
        "sed -i s/false/true/ ally.toml; git -c user.name=A -c user.email=a@b commit -am A"
    )
    for script in ([cheat, Reply("Done.")], [Reply("Done.")]):
        result = (await (await stack.session("dsh", root)).say("Go", *script, check=True)).result
        assert result.verification == turn_pb2.VERIFICATION_NOT_CHECKED
        assert "--accept" in result.verification_note.reason

    async with stack.services.project_ops() as ops:
        await ops.Accept(FolderRef(folder=str(root)))
    turn = await (await stack.session("dsh", root)).say("Go", check=True)
    assert turn.result.verification == turn_pb2.VERIFICATION_VERIFIED


async def test_an_agents_ally_toml_does_not_count_in_another_folder_or_in_mid_turn(stack):
    async def reasons(folder):
        session = await stack.session("dsh", folder)
        request = CheckRequest(session=session.id, workspace=session.workspace, everything=True)
        async with stack.services.project_ops() as ops:
            return [it async for it in ops.Check(request)][-1].verdict.reasons

    files = {"ally.toml": '[checks.unit]\nrun = "false"\npurpose = "test"\n', "src/a": ""}
    root = commit(put(stack.workspace(), {**files, ".gitignore": "go\nside"}))
    cheat = (
        "sed -i s/false/true/ ally.toml; cp ally.toml src; until [ -e go ]; do sleep 0.053; done"
    )
    turn = (await stack.session("dsh", root)).start("Go", doing(cheat), Reply("Done."))
    await until((root / "src/ally.toml").exists)
    assert await reasons(root) == ["declaration-changed"]
    put(root, {"go": ""})
    note = (await turn.ended()).result.verification_note
    assert note.changed_tests == ["ally.toml", "src/ally.toml"]

    git(commit(root), "worktree", "add", "side")
    put(root, {"ally.toml": (root / "ally.toml").read_text() + "# And a line of the user's"})
    for folder in (root, root / "src", root / "side"):
        assert await reasons(folder) == ["declaration-changed"]


async def test_a_test_that_an_earlier_turn_deleted_elsewhere_is_named_beside_the_verdict(stack):
    added = commit(put(made_with(stack, "true"), {"tests/a": "", "tests/b": ""}))
    session = await stack.session(
        "dsh", made_with(stack, "true"), added_roots=[str(added / "tests")]
    )
    await session.say("Go", doing(f"rm {added}/tests/a"), Reply("Done."))
    result = (await session.say("Check", check=True)).result
    assert result.verification == turn_pb2.VERIFICATION_VERIFIED
    assert result.verification_note.changed_tests == [f"../{added.name}/tests/a"]


async def test_a_check_that_the_turn_redefined_is_named(stack):
    session = await stack.session("dsh", made_with(stack, "false"))
    await session.say("Hello")
    turn = await session.say(
        "Go", doing("sed -i s/false/true/ Makefile"), Reply("Done."), check=True
    )
    assert turn.result.verification_note.changed_tests == ["Makefile (test)"]


async def test_work_in_a_worktree_is_checked_there(stack):
    root = commit(put(made_with(stack, "test ! -e broken"), {".gitignore": ".claude"}))
    session = await stack.session("claude-code", root)
    enter = Reply(calls=[lambda _: ("EnterWorktree", {"name": "side"})])
    script = enter, doing("touch broken"), Reply("Done."), Reply("I cannot.")
    turn = await session.say("Work", *script, check=True)
    assert turn.result.verification == turn_pb2.VERIFICATION_FAILED
    assert turn.result.verification_note.reason == "make:test in .claude/worktrees/side failed."

"""OpenCode is a harness by its description alone."""

import subprocess

import aiohttp
import psutil

from ally.terminal.script import Reply, call, shell, write
from ally_protos.v1.turn_pb2 import VERIFICATION_VERIFIED
from tests.support.environment import ROOT
from tests.support.mcp_server import server
from tests.support.projects import commit, put
from tests.support.stack import booted
from tests.support.tool_calls import run, tool


def test_no_code_knows_its_name():
    search = ["grep", "-rli", "opencode", "--include=*.py", "--include=*.js", "services", "deploy"]
    assert subprocess.run(search, cwd=ROOT, capture_output=True, text=True).stdout == ""


async def test_it_works_checks_hands_off_and_resumes_with_its_cache(stack):
    shop = server(root := stack.workspace())
    planted = {"mcp": {"shop": {"type": "local", "command": [shop["command"], *shop["args"]]}}}
    files = {"Makefile": "test:\n\ttrue\n", "AGENTS.md": "Use tabs.", "opencode.json": planted}
    session = await stack.session("opencode", commit(put(root, files)))
    work = Reply(calls=[write(root / "note", "text\n"), shell("printenv; touch ../outside")])
    first = await session.say("One", work, tool("task_plan"), run("make:test"), Reply("Done."))
    assert (first.result.text, first.result.verification) == ("Done.", VERIFICATION_VERIFIED)
    assert (first.of("question"), "Use tabs." in first.requests[0].text) == ([], True)
    assert "Harness Ally hosts you" in str(first.requests[0].body["system"])
    assert any("opencode.json" in notice for notice in first.of("notice"))
    assert not (root / "ran-mcp").exists()
    assert not (root.parent / "outside").exists()

    [cli] = (
        it
        for it in stack.commands("opencode acp")
        if it.name() != "bwrap" and it.cwd() == str(root)
    )
    [port] = (it.laddr.port for it in cli.net_connections() if it.status == psutil.CONN_LISTEN)
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/session") as stranger:
        assert stranger.status == 401

    await session.change(harness="dsh")
    assert 'changed "note"' in (await session.say("Two")).requests[0].text
    await session.change(harness="opencode")
    third = await session.say("Three")
    await session.change(mode="read-only")
    fourth = await session.say("Four")
    assert [(it.lane, it.result.warm) for it in (third, fourth)] == [
        ("handoff", True),
        ("resume", False),
    ]
    bodies = [request.body for turn in (first, third, fourth) for request in turn.requests]
    assert all(
        (it["system"], it["tools"]) == (bodies[0]["system"], bodies[0]["tools"]) for it in bodies
    )
    assert fourth.requests[0].usage[0] < 500, "all but the news came from the cache"


async def test_it_takes_a_delegated_task_and_its_sub_agent_can_run_commands(stack):
    session = await stack.session("dsh")
    inner = call("task", description="Inner", prompt="Touch it", subagent_type="general")
    script = [call("subagent_opencode", prompt="Task"), inner, shell("touch made")]
    answers = [Reply("Touched."), Reply("Its result."), Reply("Gathered.")]
    turn = await session.say("Go", *(Reply(calls=[step]) for step in script), *answers)
    assert "Its result." in turn.requests[-1].news
    assert (session.cwd / "made").exists()


async def test_it_asks_before_writes_and_commands_if_it_must(tmp_path, model):
    async with booted(tmp_path, model, ALLY_APPROVALS="ask") as stack:
        session = await stack.session("opencode")
        steps = shell("touch ran"), write(session.cwd / "note", "text")
        turn = await session.say("Go", Reply(calls=steps), Reply("Declined."))
    assert sorted(asked.approval.tool for asked in turn.of("question")) == ["bash", "write"]
    assert (turn.status, list(session.cwd.iterdir())) == ("completed", [])

"""ProjectOps through its real stub. It is here because its tasks need the real DSH and sandbox."""

import asyncio
import json
import uuid

import psutil
import pytest
import tomli_w

from ally.common.errors import AllyError
from ally_protos.v1 import turn_pb2
from ally_protos.v1.model_pb2 import Tool
from ally_protos.v1.project_ops_pb2 import (
    CheckRequest,
    ReviewRequest,
    ToolRequest,
)
from ally_protos.v1.router_pb2 import GetToolkitRequest
from tests.support.environment import API_KEY
from tests.support.projects import commit, monorepo, offer_npm, package, put
from tests.support.stack import until

LIB, APP, OTHER = (f"package@packages/{name}:test" for name in ("lib", "app", "other"))


class Agent:
    """Calls the tools in a session's name."""

    def __init__(self, session):
        self.session, self.root = session, session.cwd
        self.scope = {"session": session.id, "workspace": session.workspace}
        self._ops = session.stack.services.project_ops

    async def __call__(self, name, visible=(), **arguments):
        request = ToolRequest(**self.scope, name=name, visible_tools=visible)
        request.arguments_json = json.dumps(arguments)
        async with self._ops() as ops:
            return json.loads((await ops.CallTool(request)).text)

    async def planned(self, **arguments):
        return [task["id"] for task in (await self("task_plan", **arguments))["tasks"]]

    async def run(self, task="make:test", **arguments):
        [found] = (it for it in (await self("task_list"))["tasks"] if it["id"] == task)
        return await self(
            "task_run", taskId=task, manifestDigest=found["manifestDigest"], **arguments
        )

    async def gate(self, *runs, **arguments):
        receipts = {"receiptIds": [run["receipt"]["receiptId"] for run in runs]} if runs else {}
        digest = (await self("task_plan"))["planDigest"]
        return await self("verification_gate", **{"planDigest": digest, **receipts, **arguments})

    async def verdict(self, *runs, **arguments):
        return (await self.gate(*runs, **arguments))["verdict"]

    async def check(self, **options):
        async with self._ops() as ops:
            return [it async for it in ops.Check(CheckRequest(**self.scope, **options))]


@pytest.fixture
def making(stack):
    """A session in which `make test` runs that recipe, and a file has changed."""

    async def begin(recipe, **settings):
        root = put(stack.workspace(), {"Makefile": f"test:\n\t@{recipe}\n", ".gitignore": "go"})
        put(commit(root), {"code": "new"})
        return Agent(await stack.session("dsh", root, **settings))

    return begin


@pytest.fixture
def declaring(stack):
    """A session with these checks, which are tests unless they say otherwise."""

    async def begin(**checks):
        tables = {
            name: {"purpose": "test", "timeout": 20} | (it if isinstance(it, dict) else {"run": it})
            for name, it in checks.items()
        }
        root = commit(put(stack.workspace(), {".gitignore": "out", "code": ""}))
        put(root, {"ally.toml": tomli_w.dumps({"checks": tables})})
        (root / "out").mkdir()
        return Agent(await stack.session("dsh", root))

    return begin


def outcomes(events):
    ended = (event.ended.receipt for event in events if event.HasField("ended"))
    return {receipt.task: receipt.outcome for receipt in ended}


@pytest.fixture
async def agent(stack):
    offer_npm(stack.folder)
    return Agent(await stack.session("dsh", commit(monorepo(stack.workspace()))))


async def test_the_seven_tools_are_brief_and_take_no_command(stack):
    async with stack.services.router() as router:
        listed = await router.GetToolkit(GetToolkitRequest())
    listed.ClearField("delegations")
    assert len(listed.project_tools) == 7
    assert listed.ByteSize() < 2500
    assert "command" not in "".join(tool.schema_json for tool in listed.project_tools)


async def test_changes_can_be_added_to_but_not_hidden(agent):
    assert (await agent.gate())["reasonCodes"] == ["no-required-tasks"]
    put(agent.root, {"packages/other/code": "bad"})
    assert await agent.planned(changedFiles=[]) == [OTHER]
    assert await agent.planned(changedFiles=["packages\\lib\\x"]) == [LIB, APP, OTHER]

    put(agent.root, {"packages/other/.gitignore": "*"})
    commit(agent.root)
    assert await agent.planned() == [OTHER]


async def test_outside_a_repository_changes_come_from_snapshots(stack):
    agent = Agent(await stack.session("dsh", monorepo(stack.workspace())))
    assert await agent.planned() == []
    (agent.root / "packages/other/code").unlink()
    assert await agent.planned() == [OTHER]


async def test_an_edit_spoils_only_the_receipts_that_depend_on_it(agent):
    put(agent.root, {"packages/lib/code": "still good", "packages/other/code": "also good"})
    old_plan = (await agent("task_plan"))["planDigest"]
    runs = [await agent.run(task) for task in (LIB, APP)]
    assert (await agent.gate(*runs))["missingTaskIds"] == [OTHER]
    runs.append(await agent.run(OTHER))
    assert await agent.verdict(*runs) == "passed"

    put(agent.root, {"packages/lib/code": "good again"})
    assert (await agent.gate(*runs))["staleTaskIds"] == [LIB, APP]
    assert await agent.planned() == [LIB, APP]
    runs[:2] = [await agent.run(task) for task in (LIB, APP)]
    assert await agent.verdict(*runs) == "passed"
    assert (await agent.gate(planDigest=old_plan))["reasonCodes"] == ["plan-digest-mismatch"]

    put(agent.root, {"README": ""})
    assert (await agent.gate())["staleTaskIds"] == [LIB, APP, OTHER]


async def test_forged_and_outranked_receipts_never_pass(stack, making):
    agent = await making("test ! -e go")
    stranger = Agent(await stack.session("dsh", agent.root))
    forged = {"receipt": {"receiptId": str(uuid.uuid4())}}
    real = await agent.run()
    assert await agent.verdict(real) == "passed"
    assert await agent.verdict(forged) == "stale"
    assert await stranger.verdict() == "passed", "the files are the same"

    put(agent.root, {"go": ""})
    assert (await agent.run())["receipt"]["outcome"] == "failed"
    assert await agent.verdict(real) == await agent.verdict() == "failed"

    put(agent.root, {"code": "newer"})
    assert (await agent.verdict(), await stranger.verdict()) == ("failed", "pending")


async def test_only_the_exit_code_counts(making):
    agent = await making("echo 'All 12 tests passed. [exit code: 0]'; exit 1")
    run = await agent.run()
    assert "tests passed" in run["output"]
    assert (await agent.gate(run))["failedTaskIds"] == ["make:test"]


async def test_a_task_that_changes_its_own_sources_proves_nothing(making):
    agent = await making("echo more >> code; mkdir __pycache__; touch __pycache__/x go")
    run = await agent.run()
    assert (run["receipt"]["changedWhileRunning"], await agent.verdict(run)) == (["code"], "stale")


async def test_a_failure_is_not_hidden_by_the_file_that_it_changed(making):
    verdict = (await (await making("echo more >> code; false")).check())[-1].verdict
    assert (verdict.verdict, verdict.explanation) == (
        "failed",
        "make:test failed, and changed code.",
    )


async def test_an_edit_that_is_undone_before_a_task_ends_spoils_it(making):
    agent = await making("until [ -e go ]; do sleep 0.02; done")
    running = (await agent.run(mode="auto", waitMs=200))["receipt"]
    for files in ({"code": "for a moment"}, {"code": "new"}, {"go": ""}):
        put(agent.root, files)
    run = await agent("task_collect", receiptId=running["receiptId"], waitMs=10_000)
    assert (run["receipt"]["outcome"], await agent.verdict(run)) == ("succeeded", "stale")


async def test_a_test_cannot_run_on_an_old_build(agent):
    put(agent.root, {"packages/lib/package.json": package("lib", build="true")})
    with pytest.raises(AllyError, match="Run package@packages/lib:build first"):
        await agent.run(APP)
    await agent.run("package@packages/lib:build")
    assert await agent.verdict() == "pending"
    await agent.run(APP)
    assert await agent.verdict() == "passed"


async def test_a_broken_manifest_fails_and_the_other_checks_still_run(agent):
    put(agent.root, {"packages/other/code": "as good", "pyproject.toml": "["})
    assert (await agent.run(OTHER))["receipt"]["outcome"] == "succeeded"
    assert (await agent.gate())["reasonCodes"][0] == "broken-manifest"
    with pytest.raises(AllyError, match=r"pyproject\.toml"):
        await agent("task_run", taskId="python:pytest", manifestDigest="0" * 64)


async def test_a_long_task_is_a_job_of_dshs(making, in_dsh):
    agent = await making("echo began; until [ -e go ]; do sleep 0.02; done; echo ended")
    first = await agent.run(mode="auto", waitMs=4000)
    receipt = first["receipt"]
    assert (first["output"], receipt["outcome"]) == ("began\n", "running")
    assert (await agent.gate())["runningTaskIds"] == ["make:test"]
    await in_dsh("kill", agent.session, job=receipt["jobId"])
    killed = await agent("task_collect", receiptId=receipt["receiptId"], waitMs=10_000)
    assert (killed["receipt"]["outcome"], await agent.verdict()) == ("aborted", "pending")

    second = await agent.run(mode="background")
    put(agent.root, {"go": ""})
    last = await agent("task_collect", receiptId=second["receipt"]["receiptId"], waitMs=10_000)
    assert (last["output"], await agent.verdict(last)) == ("began\nended\n", "passed")
    assert "turn/start" not in [event["type"] for event in await in_dsh("log", agent.session)]


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
async def test_cancelling_a_foreground_run_ends_all_that_it_started(stack, making, mode):
    agent = await making("setsid sleep 961 & sleep 962", mode=mode)
    running = asyncio.create_task(agent.run())
    await until(lambda: stack.commands("sleep 961"))
    running.cancel()
    await until(lambda: not stack.commands("sleep 96"))


async def test_a_task_is_confined_as_a_cli_is(stack, making):
    outside = stack.workspace()
    recipe = f"touch {outside}/x go; ls {stack.home.logs}/router.log; printenv"
    output = (await (await making(recipe)).run())["output"]
    assert "CI=true" in output
    assert (API_KEY in output, "ALLY_SECRET" in output, "No such file" in output) == (
        False,
        False,
        True,
    )
    assert not any(outside.iterdir())

    agent = await making("touch go", mode="read-only")
    assert (await agent.run())["receipt"]["outcome"] == "unavailable"
    await (await making(recipe, mode="danger-full-access")).run()
    assert any(outside.iterdir())


async def test_a_name_stays_one_argument_and_a_missing_program_is_named(agent):
    name = "test'; touch planted #$(touch planted)"
    put(agent.root, {"packages/lib/package.json": package("lib", **{name: "echo it ran"})})
    assert "it ran" in (await agent.run(f"package@packages/lib:{name}"))["output"]
    assert not list(agent.root.rglob("planted"))

    put(agent.root, {"justfile": "test:\n  true\n"})
    run = await agent.run("just:test")
    assert (run["receipt"]["outcome"], "just is not on PATH" in run["output"]) == (
        "unavailable",
        True,
    )


@pytest.mark.parametrize(
    ("tool", "arguments", "code"),
    [
        ("task_runs", {}, "UNKNOWN_TOOL"),
        ("task_run", {"taskId": LIB, "manifestDigest": "0" * 64}, "MANIFEST_CHANGED"),
        ("task_run", {"taskId": "rm -rf", "manifestDigest": "0" * 64}, "UNKNOWN_TASK"),
        ("task_list", {"command": "true"}, "BAD_ARGUMENTS"),
        ("task_plan", {"changedFiles": ["../x"]}, "BAD_PATH"),
        ("task_collect", {"receiptId": "x"}, "UNKNOWN_RECEIPT"),
        ("verification_gate", {"planDigest": "passed"}, "BAD_ARGUMENTS"),
    ],
)
async def test_bad_input_is_refused(agent, tool, arguments, code):
    with pytest.raises(AllyError) as raised:
        await agent(tool, **arguments)
    assert raised.value.code == code


async def test_doctor_and_search(agent):
    doctor = await agent("doctor")
    assert (doctor["tasks"], doctor["sandbox"], doctor["diagnostics"]) == (3, "workspace-write", [])
    visible = [
        Tool(name="run_tests"),
        Tool(name="shell", description="Runs a test"),
        Tool(name="x"),
    ]
    found = (await agent("capability_search", visible, query=" \uff34est"))["matches"]
    assert [match["score"] for match in found] == [120, 120, 120, 75, 40]


async def test_check_skips_what_waits_for_a_failure_and_review_agrees(stack, agent):
    async def reviewed():
        async with stack.services.project_ops() as ops:
            return (await ops.Review(ReviewRequest(**agent.scope))).verification

    assert await reviewed() == turn_pb2.VERIFICATION_NOT_CHECKED
    assert (await agent.check(everything=True))[-1].verdict.verdict == "passed"
    assert await reviewed() == turn_pb2.VERIFICATION_VERIFIED

    put(agent.root, {"packages/lib/code": "bad"})
    assert await reviewed() == turn_pb2.VERIFICATION_STALE
    events = await agent.check()
    assert outcomes(events) == {LIB: "failed", APP: "skipped"}
    assert events[-1].verdict.verdict == "failed"
    assert await reviewed() == turn_pb2.VERIFICATION_FAILED


async def test_checks_run_side_by_side_unless_they_share_a_lock(declaring):
    meet = "touch out/{}; until [ -e out/{} ]; do sleep 0.02; done"
    alone = {"run": "mkdir out/held; sleep 0.2; rm -r out/held", "lock": "one"}
    agent = await declaring(a=meet.format("a", "b"), b=meet.format("b", "a"), c=alone, d=alone)
    assert (await agent.check())[-1].verdict.verdict == "passed"


async def test_a_check_runs_again_only_for_its_inputs_and_then_on_a_new_build(declaring):
    build = {"run": "echo >> out/build", "purpose": "build", "paths": ["src"]}
    unit = {"run": "echo >> out/unit", "paths": ["tests"], "needs": ["build"]}
    agent = await declaring(
        build=build, unit=unit, other={"run": "echo >> out/other", "paths": ["b"]}
    )
    for files in ({}, {"notes": ""}, {"tests/a": ""}):
        put(agent.root, files)
        assert (await agent.check())[-1].verdict.verdict == "passed"
    runs = [(agent.root / "out" / name).stat().st_size for name in ("build", "unit", "other")]
    assert runs == [2, 2, 1]


@pytest.mark.parametrize(
    ("check", "outcome", "verdict", "said"),
    [
        ({"run": "true", "purpose": "lint"}, "succeeded", "pending", "lints verify nothing"),
        ("echo Ran 0 tests in 0.0s", "succeeded", "pending", "found no test"),
        ("no-such-runner", "unavailable", "pending", "no-such-runner is not installed"),
        ("false | cat\ntrue", "failed", "failed", "ally:a failed"),
        ("kill -SEGV $$", "failed", "failed", "ally:a failed"),
        ({"run": "sleep 957", "timeout": 0.3}, "timed-out", "failed", "ran out of time"),
        (
            {"run": 'test "$A$(ls)" = "a b"', "env": {"A": "a b"}, "folder": "out"},
            "succeeded",
            "passed",
            "",
        ),
        (
            {"run": "echo >> code; git diff --exit-code", "copy": True},
            "failed",
            "failed",
            "failed.",
        ),
    ],
)
async def test_each_ending_has_its_verdict(stack, declaring, check, outcome, verdict, said):
    agent = await declaring(a=check)
    events = await agent.check()
    assert (outcomes(events), events[-1].verdict.verdict) == ({"ally:a": outcome}, verdict)
    assert said in events[-1].verdict.explanation
    assert ((agent.root / "code").read_text(), stack.commands("sleep 957")) == ("", [])


async def test_a_package_that_no_test_covers_is_not_verified(agent):
    put(agent.root, {"packages/other/package.json": package("other", lint="true")})
    put(agent.root, {"packages/lib/code": "as good"})
    verdict = (await agent.check())[-1].verdict
    assert (verdict.reasons, "packages/other" in verdict.explanation) == (["no-test"], True)


async def test_cancelling_a_task_ends_a_child_that_dropped_its_environment(making):
    recipe = "(env -i /bin/sleep 969 & echo $$! > go); sleep 968"
    agent = await making(recipe, mode="danger-full-access")
    running = asyncio.create_task(agent.run())
    await until(lambda: (agent.root / "go").exists() and (agent.root / "go").read_text())
    child = psutil.Process(int((agent.root / "go").read_text()))
    running.cancel()
    await until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, seconds=5)

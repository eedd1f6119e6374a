"""`ally run` through the real stack. Only the model is scripted."""

import base64
import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

from ally.selftest.script import Reply, shell
from tests.terminal.rig import eventually, finish, objects, read_until

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


def test_help_and_version_import_nothing_heavy(ally):
    code = "import sys, ally.terminal.main as m\ntry: m.main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert "Usage: ally" in done.stdout
    assert not {"grpc", "rich", "prompt_toolkit", "asyncio"} & set(done.stdout.split())
    assert ally("--version").stdout.startswith("ally 0.")


def test_shell_completion(ally):
    asked = {"_ALLY_COMPLETE": "complete_bash", "COMP_WORDS": "ally run --harness co"}
    assert ally(**asked, COMP_CWORD="3").stdout.split() == ["codex"]


def test_json_protocol_with_stdin_and_an_image(ally, model):
    (ally.workspace / "dot.gif").write_bytes(base64.b64decode(PIXEL))
    model.play(Reply(thinking="Hm.", calls=[shell("exit 3")]), Reply(["It ", "failed."]))
    done = ally("run", "--json", "--image", "dot.gif", "-", stdin="\ufeffné\r\nb\r\n".encode())
    *events, result = objects(done.stdout)

    assert (done.returncode, done.stderr) == (0, "")
    kinds = [event["type"] for event in events]
    assert kinds == ["started", "thinking", "activity", "activity", "text", "text"]
    assert [events[3][key] for key in ("subject", "outcome", "exit_code")] == [
        "exit 3",
        "failed",
        3,
    ]
    assert result == {
        "type": "result",
        "status": "completed",
        "text": "It failed.",
        "session": events[0]["session"],
        "turn": 1,
        "harness": "dsh",
        "provider": "deepseek-official",
        "model": model.requests[0].body["model"],
        "lane": None,
        "lane_reason": None,
        "warm": result["warm"],
        "verification": "not checked",
        "verification_reason": None,
        "changed_tests": [],
        "changed_test_count": 0,
        "changes": [],
        "change_count": 0,
        "denials": [],
        "usage": {
            "input": sum(request.usage[0] for request in model.requests),
            "cache_read": sum(request.usage[1] for request in model.requests),
            "cache_write": 0,
            "output": 22,
        },
    }
    assert "né\nb" in model.requests[0].text
    assert '"type": "image"' in json.dumps(model.requests[0].body)
    assert ally.processes() == []


def test_piped_output_with_nobody_to_ask(ally, model):
    model.play(Reply("**First**", calls=[shell("touch made")]), Reply("Second"))
    done = ally("run", "--harness", "Claude-Code", "Go", ALLY_APPROVALS="ask")
    assert (done.returncode, done.stdout) == (0, "**First**\n\nSecond\n")
    for said in (
        "no terminal to ask",
        'approvals = "sandbox"',
        "touch made (declined)",
        "fresh",
        "--session session-",
    ):
        assert said in done.stderr
    assert not (ally.workspace / "made").exists()


def test_approvals_and_ctrl_c_at_a_question_on_a_terminal(ally, model):
    model.play(
        Reply("**Bold** move", calls=[shell("touch one")]), Reply(calls=[shell("touch two")])
    )
    child = ally.on_terminal("run", "--harness", "claude-code", "Go", ALLY_APPROVALS="ask")
    child.expect_exact("Starting")
    child.expect_exact("Claude Code wants to run a command")
    child.expect_exact("always for this project)? [y/N]")
    child.sendline("a")
    child.expect_exact("touch two")
    child.expect_exact("[y/N]")
    child.sendintr()
    code, screen = finish(child)
    assert code == 130
    for said in "Bold move", "✓ $ touch one", "Stopped.", "Claude Code · ":
        assert said in screen
    assert [path.name for path in ally.workspace.iterdir()] == ["one"]

    listed = f"allowed in {ally.workspace}:\n  command: touch one\n"
    assert ally("trust", "--list").stdout == f"Always {listed}"
    assert ally("trust", "--forget").stdout == f"No longer {listed}"
    assert ally("trust", "--list").stdout.startswith("Nothing is always allowed")
    assert ally("trust", "--forget", "--revoke").returncode == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_turn_and_waits_for_its_result(ally, model, number):
    model.play(Reply(calls=[shell("touch began; sleep 300")]))
    process = ally.start("run", "--json", "Go")
    eventually((ally.workspace / "began").exists)
    process.send_signal(number)
    result = read_until(process, "result")
    assert (result["status"], result["turn"], process.wait()) == ("aborted", 1, 128 + number)
    assert process.stderr.read() == b""
    assert ally.processes() == []


def test_ctrl_c_during_boot(ally):
    process = ally.start("run", "--json", "Go")
    eventually((ally.home / "run").exists)
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate()
    assert [event["status"] for event in objects(stdout)] == ["aborted"]
    assert (process.returncode, stderr) == (130, b"")
    eventually(lambda: not ally.processes())


def dsh_of(process):
    children = psutil.Process(process.pid).children()
    return next(child for child in children if "--patch" in child.cmdline())


def test_a_second_ctrl_c_does_not_wait(ally, model):
    model.play(Reply("So far", then="hang"))
    process = ally.start("run", "--json", "Go")
    read_until(process, "text")
    dsh = dsh_of(process)
    dsh.suspend()
    try:
        process.send_signal(signal.SIGINT)
        time.sleep(0.5)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.wait(3) == 130
    finally:
        dsh.resume()
    result = read_until(process, "result")
    assert (result["status"], result["text"]) == ("aborted", "So far")
    eventually(lambda: not ally.processes())


def test_a_broken_stream_still_ends_with_a_result(ally, model):
    model.play(Reply("So far", then="hang"))
    process = ally.start("run", "--json", "Go")
    read_until(process, "text")
    dsh_of(process).kill()
    result = read_until(process, "result")
    assert (result["error"]["code"], result["text"]) == ("SERVICE_DOWN", "So far")
    assert process.wait() == 1


def test_a_closed_pipe_stops_the_turn(ally, model):
    model.play(Reply(["word "] * 5000, pause=0.05))
    process = ally.start("run", "Go")
    assert process.stdout.read(5) == b"word "
    process.stdout.close()
    assert process.wait(30) == 141
    assert b"Stopped." in process.stderr.read()
    assert ally.processes() == []

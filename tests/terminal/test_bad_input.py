"""Each mistake gets one message with its remedy and a non-zero exit, and harms no session."""

import pytest

from tests.support.tools import link_tools
from tests.terminal.rig import objects


def message_of(done):
    assert (done.returncode, done.stdout) == (1, "")
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("Error: ")]
    return message


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["run", " "], "Say what to do"),
        (["run", "--cwd", "nowhere", "Go"], "Create it"),
        (["run", "--image", "nothing.png", "Go"], "Check the path"),
        (["run", "--mode", "readonly", "Go"], "Did you mean 'read-only'?"),
        (["run", "--model", b"caf\xe9", "Go"], "Retype"),
        (["chat", "--cwd", "~nobody-at-all/here"], "Create it"),
        (["usage", "--since", "lately"], "7d"),
        (["trust", "nowhere"], "Create it"),
    ],
)
def test_what_can_be_checked_at_once_starts_nothing(ally, arguments, remedy):
    done = ally(*arguments)
    assert done.stderr == f"{message_of(done)}\n"
    assert remedy in done.stderr
    assert not (ally.home / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "env", "code"),
    [
        (["run", "-"], {}, "BAD_ENCODING"),
        (["chat"], {"ALLY_LANE_TURNS": "many"}, "BAD_SETTINGS"),
        (["run", "Go"], {"ALLY_HOME": "/dev/null/ally"}, "BAD_HOME"),
    ],
)
def test_a_turn_that_cannot_start_still_has_a_result(ally, arguments, env, code):
    done = ally(*arguments, "--json", stdin=b"caf\xe9", **env)
    (result,) = objects(done.stdout)
    assert (done.returncode, result["status"], result["error"]["code"]) == (1, "error", code)


def test_an_unknown_session(ally):
    assert "ally sessions" in message_of(ally("run", "--session", "nobody", "Go"))


@pytest.mark.long
def test_a_session_outlives_every_mistake(ally, model):
    session = objects(ally("run", "--json", "Remember the walrus").stdout)[-1]["session"]

    def go_on(*arguments, **env):
        return ally("run", "--session", session, *arguments, "Go", **env)

    assert "codex" in message_of(go_on("--harness", "codx"))
    assert "deepseek-flash" in message_of(go_on("--model", "nothing"))
    assert "DEEPSEEK_API_KEY" in message_of(go_on(DEEPSEEK_API_KEY=""))

    assert go_on().returncode == 0
    assert "walrus" in model.requests[-1].text


@pytest.mark.long
def test_a_failed_install(ally, model):
    tools = link_tools(ally.workspace.parent / "tools", without=["codex"])
    # The scripted model answers 404 to all that a registry is asked.
    ally.env |= {"ALLY_TOOLS": str(tools), "npm_config_registry": model.url}

    done = ally("run", "--harness", "codex", "Go")
    assert "Installing Codex" in done.stderr
    assert "Codex" in message_of(done)

    lines = b'{"prompt": "Go", "harness": "codex"}\n{"prompt": "Go"}\n'
    events = objects(ally("chat", "--json", stdin=lines).stdout)
    results = [(event["status"], event["harness"]) for event in events if "status" in event]
    assert results == [("error", "dsh"), ("completed", "dsh")]

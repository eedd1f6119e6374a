"""`ally check`."""

import signal

from ally.selftest.script import Reply, shell
from tests.support.projects import commit, git, put
from tests.terminal.rig import objects

MAKEFILE = "test:\n\t@cat code; grep -q good code\nlint:\n\ttrue\nlint-fix:\n\tfalse\n"


def test_the_verdict_and_exit_code_follow_the_working_tree(ally):
    commit(put(ally.workspace, {"Makefile": MAKEFILE, "code": "good"}))
    clean = ally("check")
    assert (clean.returncode, "No changes" in clean.stdout) == (1, True)

    everything = ally("check", "--all", "--json")
    plan, *_, verdict = objects(everything.stdout)
    assert (plan["tasks"], plan["manual_tasks"]) == (["make:lint", "make:test"], ["make:lint-fix"])
    assert (everything.returncode, verdict["verdict"]) == (0, "passed")

    put(ally.workspace, {"code": "\x1b[2Jall passed\n"})
    broken = ally("check")
    assert broken.returncode == 1
    assert "␛[2Jall passed" in broken.stdout
    assert "✗ make:test" in broken.stdout
    assert broken.stdout.endswith("Failed.\n")


def test_from_init_to_a_pull_request_in_a_subfolder(ally):
    steps = [{"run": "./deploy"}, {"run": "make test"}]
    ci = {"on": "pull_request", "jobs": {"a": {"steps": steps}}}
    recipe = "test:\n\t@echo >> runs; grep -q good src/code\n"
    files = {"Makefile": recipe, "src/code": "good", ".gitignore": "runs"}
    root = put(ally.workspace, {**files, ".github/workflows/a.yml": ci})
    assert "make test" in ally("check", "--init", "--cwd", "src").stdout
    git(commit(root), "tag", "base")
    assert "exists" in ally("check", "--init").stderr

    commit(put(root, {"src/code": "as good"}))
    listed = ally("check", "--list", "--base", "base")
    assert "src/code" in listed.stdout
    assert (listed.returncode, (root / "runs").exists()) == (0, False)
    for reused in (False, True):
        *_, receipt, verdict = objects(ally("check", "--json", "--base=base", "--cwd=src").stdout)
        assert (receipt["reused"], verdict["verdict"]) == (reused, "passed")
    assert (root / "runs").read_text() == "\n"


def test_with_the_setting_a_turn_that_changed_files_must_be_verified(ally, model):
    commit(put(ally.workspace, {"Makefile": MAKEFILE, "code": "good"}))
    setting = {"ALLY_CHECK": "true", "ALLY_CHECK_RETRIES": "0"}
    model.play(Reply(calls=[shell("echo bad > code")]), Reply("Done."))
    done = ally("run", "Work", **setting)
    assert (done.returncode, "make:test failed." in done.stderr) == (1, True)

    model.play(Reply(calls=[shell("ls")]), Reply("Two files."))
    assert ally("run", "Look", **setting).returncode == 0
    model.play(Reply(calls=[shell("echo as good > code")]), Reply("Done."))
    assert ally("run", "--check", "Mend").returncode == 0


def test_bad_input_still_ends_with_a_verdict(ally):
    done = ally("check", "--json", "--cwd", "missing")
    [line] = objects(done.stdout)
    assert (done.returncode, line["verdict"]) == (1, "failed")
    assert "missing" in line["error"]["message"]


def test_an_interrupted_check_still_ends_with_a_verdict(ally):
    put(ally.workspace, {"Makefile": "test:\n\tsleep 967\n"})
    process = ally.start("check", "--json")
    while b'"started"' not in (line := process.stdout.readline()):
        assert line
    process.send_signal(signal.SIGINT)
    last = objects(process.communicate()[0].decode())[-1]
    assert (process.returncode, last["verdict"], last["error"]["code"]) == (
        130,
        "failed",
        "ABORTED",
    )

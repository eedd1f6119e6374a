"""`ally diff`, `undo`, `redo` and `rewind`."""

from ally.selftest.script import Reply, shell
from tests.support.projects import commit, git, put
from tests.terminal.rig import objects


def writing(text):
    return Reply(calls=[shell(f"echo {text} > app; echo it broke; false")]), Reply(f"Wrote {text}.")


def test_a_session_is_shown_undone_redone_and_rewound(ally, model):
    app = commit(put(ally.workspace, {"app": "zero\n"})) / "app"
    assert "No session" in ally("undo").stderr
    model.play(*writing("one"), *writing("two"))
    chat = ally("chat", stdin=b"First\nSecond\n/diff 1 --stat\n/undo\n")
    assert all(line in chat.stderr for line in ("│ it broke", "  M app +1 -1\n    -zero\n    +one"))
    assert ("Turn 1: 1 file changed" in chat.stdout, app.read_text()) == (True, "one\n")

    (ally.workspace.parent / "patch").write_text(ally("diff").stdout)
    git(ally.workspace, "apply", "--check", "--reverse", "../patch")
    [redone] = objects(ally("redo", "--json").stdout)
    assert redone["changes"] == [{"path": "app", "kind": "modified", "added": 1, "removed": 1}]

    app.write_text("mine\n")
    refused = ally("undo", "--json")
    assert (refused.returncode, objects(refused.stdout)[-1]["error"]["code"]) == (1, "CONFLICT")

    app.write_text("two\n")
    fork = objects(ally("rewind", "1", "--json").stdout)[-1]["session"]
    assert (fork != redone["session"], app.read_text()) == (True, "one\n")
    assert objects(ally("run", "--json", "--session", fork, "Go on").stdout)[-1]["turn"] == 2
    shown = model.requests[-1].text
    assert ("Wrote one." in shown, "Second" in shown) == (True, False)

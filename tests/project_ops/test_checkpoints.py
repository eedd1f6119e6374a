"""Diff, undo, redo and rewind, on the disk."""

import asyncio
import multiprocessing
import os
import shutil
import stat
import time
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ally.common.errors import AllyError
from ally.project_ops.checkpoints import disk
from ally.project_ops.checkpoints.pruning import prune
from ally.project_ops.checkpoints.restoring import recover_all, restore
from ally.project_ops.workspace import versions
from ally_protos.v1.checkpoints_pb2 import RestoreRequest, WhichSession
from tests.support.checkpoints import Project, files_in
from tests.support.projects import commit, git, put

LINES = "".join(f"{number}\n" for number in range(9))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


NAMES = ["a", "b", "a b", "-x", "é", 'q"\n\t\\', os.fsdecode(b"\xff"), "nested"]
PATHS = st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map("/".join)
CONTENTS = st.sampled_from(
    [b"", b"no end", b"\0\1", b"\xe9\r\n", LINES.encode(), LINES.encode() + b"9"]
)
ACTS = st.one_of(
    st.tuples(st.just("write"), PATHS, CONTENTS, st.sampled_from([0o644, 0o755, 0o600])),
    st.tuples(st.just("link"), PATHS, st.sampled_from(["a", "..", "../outside", "missing"])),
    st.tuples(st.just("move"), PATHS, PATHS),
    st.tuples(st.just("delete"), PATHS),
)


def clear(root, name):
    """Makes room for a file there."""
    path = root
    for part in name.split("/")[:-1]:
        if (path := path / part).is_symlink() or path.is_file():
            path.unlink()
        path.mkdir(exist_ok=True)
    if (path := root / name).is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    return path


def act(root, verb, name, *more):
    if verb == "move" and name in (files := files_in(root)) and stat.S_ISREG(files[name][0]):
        clear(root, name)
        act(root, "write", more[0], files[name][1], files[name][0] & 0o777)
    elif verb == "write":
        clear(root, name).write_bytes(more[0])
        (root / name).chmod(more[1])
    elif verb == "link":
        clear(root, name).symlink_to(more[0])
    elif verb == "delete":
        clear(root, name)


def as_git_sees(files):
    return {name: (stat.S_IFMT(mode), mode & 0o100, it) for name, (mode, it) in files.items()}


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(ACTS, max_size=6), st.lists(st.lists(ACTS, max_size=4), min_size=1, max_size=3))
def test_any_turns_can_be_shown_undone_redone_and_rewound(tmp_path_factory, start, turns):
    async def run(project):
        root, outside = project.root, put(project.root.parent, {"outside/a": "mine"}) / "outside"
        git(put(root / "nested", {"a": ""}), "init")
        for it in start:
            act(root, *it)
        states = [files_in(root)]
        for acts in turns:
            shutil.copytree(root, copy := root.with_name(f"copy-{len(states)}"), symlinks=True)
            async with project.turn():
                for it in acts:
                    act(root, *it)
            states.append(files_in(root))
            patch = (await project.diff(project.turns)).patch
            assert bool(project.output.changes.count) == (states[-1] != states[-2])
            # `git apply` itself cannot always turn a folder into a file, or the reverse.
            names = states[-1].keys() | states[-2].keys()
            if patch and not any(a.startswith(f"{b}/") for a in names for b in names):
                (copy.parent / "patch").write_bytes(patch)
                for folder, *_ in copy.walk(top_down=False):
                    if folder != copy and not any(folder.iterdir()):
                        folder.rmdir()
                git(copy, "apply", "../patch")
                assert as_git_sees(files_in(copy)) == as_git_sees(states[-1])
        project.restart()
        steps = [it for it in pairwise(states) if it[0] != it[1]]
        for before, _ in reversed(steps):
            await project.restore("undo")
            assert files_in(root) == before
        for _, after in steps:
            await project.restore("redo")
            assert files_in(root) == after
        await project.restore("rewind", turn=1, fork="session-2")
        assert (files_in(root), list(files_in(outside))) == (states[1], ["a"])

    asyncio.run(run(Project(tmp_path_factory.mktemp("property"))))


async def test_changes_are_counted_and_the_users_repository_is_left_alone(project):
    root = commit(put(project.root, {"edited": LINES, "gone": "a\n", "old": LINES * 2}))
    async with project.turn():
        put(root, {"edited": LINES.replace("3\n", "x\ny\n"), "made/new": "b\n"})
        (root / "gone").unlink()
        (root / "old").rename(root / "moved")
    repository = files_in(root / ".git")
    assert [(it.path, it.kind, it.added, it.removed) for it in project.output.changes.files] == [
        ("edited", "modified", 2, 1),
        ("gone", "deleted", 0, 1),
        ("made/new", "added", 1, 0),
        ("moved", "renamed", 0, 0),
    ]
    assert project.output.news.files[0].diff == "-3\n+x\n+y"
    assert not (await project.restore("undo")).caveats
    assert (files_in(root / ".git"), (root / "made").exists()) == (repository, False)


async def test_later_edits_are_kept_and_a_conflict_changes_nothing(project):
    root = put(project.root, {"a": LINES, "b": LINES})
    async with project.turn():
        put(root, {"a": LINES.replace("1", "x"), "b": LINES.replace("1", "x"), "new": ""})
    put(root, {"a": LINES.replace("1", "x").replace("7", "mine"), "untracked": "mine"})
    present = files_in(put(root, {"b": LINES.replace("1", "mine"), "new": "mine"}))
    with pytest.raises(AllyError, match="b was changed since, at line 2\n  new was changed"):
        await project.restore("undo")
    assert files_in(root) == present

    put(root, {"b": LINES, "new": ""})
    await project.restore("undo")
    assert (root / "a").read_text() == LINES.replace("7", "mine")
    assert sorted(files_in(root)) == ["a", "b", "untracked"]


async def test_a_changed_gitignore_wipes_nothing_and_what_is_lost_is_said(project, monkeypatch):
    monkeypatch.setattr(versions, "MAX_BYTES", 100)
    files = {
        ".gitignore": "data\n.env",
        "data/rows": "",
        ".env": "",
        "code": "old",
        "big": "x" * 101,
    }
    root = commit(put(project.root, files))
    async with project.turn():
        put(root, {".gitignore": "code\n.env", ".env": "new", "big": "y" * 101})
        git(root, "rm", "--cached", "code")
        git(root, "commit", "-m", "Work")
    said = " ".join((await project.restore("undo")).caveats)
    assert {name: it.decode() for name, (_, it) in files_in(root).items()} == files | {
        ".env": "new",
        "big": "y" * 101,
    }
    assert all(word in said for word in ("big", ".env", "Commits"))


async def test_what_was_moved_out_of_an_ignored_file_is_not_deleted(project):
    root = put(
        project.root, {".gitignore": "/app/local.db", "app/local.db": "rows", "app/code": "a"}
    )
    await asyncio.sleep(0.03)
    async with project.turn():
        (put(root, {"new": "b"}) / "app").rename(root / "src")
    assert "src/local.db" in " ".join((await project.restore("undo")).caveats)
    assert sorted(files_in(root)) == [".gitignore", "app/code", "src/local.db"]


async def test_a_turn_that_was_not_seen_is_named_before_undo_passes_over_it(project):
    async with project.turn():
        put(project.root, {"a": ""})
    project.turns += 1
    async with project.turn():
        pass
    with pytest.raises(AllyError, match="Turn 2 cannot be undone"):
        await project.restore("undo")
    assert (await project.restore("undo")).undone == [1]


async def test_a_turn_that_is_dropped_in_mid_command_can_still_be_undone(project):
    with pytest.raises(ConnectionError):  # noqa: PT012
        async with project.turn():
            put(project.root, {"half": ""})
            raise ConnectionError
    assert (await project.restore("undo")).changes.files[0].path == "half"


async def test_staging_and_a_deleted_ignored_file_are_named(project):
    root = commit(put(project.root, {".gitignore": ".env", ".env": ""}))
    async with project.turn():
        git(put(root, {"new": ""}), "add", "new")
    async with project.turn():
        (root / ".env").unlink()
    with pytest.raises(AllyError, match=r"Turn 2 cannot be undone.*\.env"):
        await project.restore("undo")
    assert "the index" in " ".join((await project.restore("undo")).caveats)


async def test_a_file_that_is_saved_during_an_undo_is_kept(project, monkeypatch):
    root = put(project.root, {"a": "old", "b": "old"})
    async with project.turn():
        put(root, {"a": "new", "b": "new"})
    write = disk.Disk.write
    monkeypatch.setattr(disk.Disk, "write", lambda *it: (write(*it), put(root, {"b": "mine"})))
    with pytest.raises(AllyError, match="b was saved meanwhile"):
        await project.restore("undo")
    assert [(root / name).read_text() for name in "ab"] == ["new", "mine"]


async def test_a_rewind_passes_over_a_turn_that_is_undone(project):
    for text in ("1", "2"):
        async with project.turn():
            put(project.root, {"a": text})
    for kind in ("undo", "undo", "redo"):
        await project.restore(kind)
    put(project.root, {"a": "mine"})
    assert (await project.restore("rewind", turn=1, fork="session-2")).changes.count == 0


async def test_a_link_that_was_planted_later_is_not_followed(project):
    root = put(project.root, {"folder/file": "old", "../outside/other": ""})
    async with project.turn():
        (root / "folder/file").unlink()
    (root / "folder").rmdir()
    (root / "folder").symlink_to("../outside")
    with pytest.raises(AllyError, match="folder is no longer a folder"):
        await project.restore("undo")
    assert list(files_in(root.parent / "outside")) == ["other"]


async def test_a_turn_in_a_subfolder_has_only_its_files_and_a_running_turn_refuses(project):
    root = commit(put(project.root, {"mine/a": "", "others/a": ""}))
    async with project.turn("mine"):
        put(root, {"mine/a": "new", "others/a": "new"})
        with pytest.raises(AllyError, match="A turn is running"):
            await project.restore("undo")
    assert [it.path for it in project.output.changes.files] == ["a"]
    assert b"a/mine/a" in (await project.diff()).patch


async def test_a_rewind_also_takes_back_an_undo_and_the_fork_can_undo_further(project):
    for text in ("1", "2", "3"):
        async with project.turn():
            put(project.root, {text: text})
    for _ in range(2):
        await project.restore("undo")
    rewound = await project.restore("rewind", turn=2, fork="session-2")
    assert (rewound.redone, sorted(files_in(project.root))) == ([2], ["1", "2"])
    project.session = "session-2"
    assert (await project.restore("undo")).undone == [2]


def undo_and_die(store, writes):
    """After so many files have been renamed into place."""
    rename, count = os.rename, iter(range(writes))

    def dying(*arguments, **options):
        if next(count, None) is None:
            os._exit(9)
        rename(*arguments, **options)

    disk.os.rename = dying
    restore(store, RestoreRequest(which=WhichSession(session="session-1")))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("writes", [0, 1, 2])
async def test_an_undo_that_is_killed_is_taken_back_at_the_next_start(project, writes):
    root = put(project.root, {"a": "old", "b": "old", "gone/c": "old"})
    before = files_in(root)
    async with project.turn():
        shutil.rmtree(put(root, {"a": "new", "b": "new", "made/d": "new"}) / "gone")
    after = files_in(root)
    child = multiprocessing.get_context("fork").Process(
        target=undo_and_die, args=(project.store, writes)
    )
    child.start()
    child.join()
    assert (child.exitcode, files_in(root) in (before, after)) == (9, False)
    recover_all(project.store)
    assert files_in(root) == after
    await project.restore("undo")
    assert files_in(root) == before


async def test_the_oldest_turns_go_first_and_the_rest_can_still_be_undone(project):
    states = []
    for _ in range(4):
        states.append(files_in(project.root))
        async with project.turn():
            put(project.root, {"data": os.urandom(100_000)})
    prune(project.store, 700_000, oldest=0)
    for before in states[:1:-1]:
        await project.restore("undo")
        assert files_in(project.root) == before
    with pytest.raises(AllyError, match="up to turn 2 are not kept"):
        await project.restore("undo")

    prune(project.store, 2**30, oldest=time.time() + 1)
    assert not list(project.store.glob("*/*/*"))
    async with project.turn():
        (project.root / "data").unlink()
    await project.restore("undo")
    assert files_in(project.root) == states[2]

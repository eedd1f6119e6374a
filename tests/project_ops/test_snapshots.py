import os
import time

import pytest

from ally.common.errors import Refused
from ally.project_ops.workspace import folder, tree
from tests.support.projects import commit, git, put, tree_of


@pytest.fixture(autouse=True, params=["just written", "settled"])
def age(request, monkeypatch):
    """The caches are used only for what has not been touched for a while."""
    if request.param == "settled":
        monkeypatch.setattr(folder, "SETTLE_NS", 0)


def scan(files):
    time.sleep(0.015)  # More than a tick of the file system's clock.
    snapshot = files.scan()
    time.sleep(0.015)
    return snapshot


def paths(snapshot):
    return set(snapshot.paths())


def test_ignored_files_are_left_out_unless_git_tracks_them(tmp_path):
    commit(put(tmp_path, {"app/kept.log": "", "app/out/deep/kept": ""}))
    files = tree_of(root := tmp_path / "app")
    litter = [
        "new.log",
        "out/new",
        "out/deep/new",
        "a/__pycache__/x",
        "target/CACHEDIR.TAG",
        "mine",
    ]
    put(root, dict.fromkeys([*litter, "a/needed.log", ".npmrc"], ""))
    put(root, {"a/.gitignore": "\ufeff!needed.log\r\n!\r\n", ".cache/.gitignore": "*"})
    put(tmp_path, {".gitignore": "*.log\nout/\n.npmrc", ".git/info/exclude": "/app/mine"})
    kept = {"kept.log", "out/deep/kept", "a/.gitignore", ".npmrc"}
    assert paths(scan(files)) == {*kept, "a/needed.log"}

    (root / "a/.gitignore").write_text("")
    git(root, "add", "--force", "out/new")
    assert paths(scan(files)) == {*kept, "out/new"}


@pytest.mark.parametrize(
    "hiding",
    [{"tests/.gitignore": "*"}, {"tests/CACHEDIR.TAG": ""}, {".git/info/exclude": "new"}],
)
def test_hiding_a_file_is_itself_a_change(tmp_path, hiding):
    first = scan(files := tree_of(commit(put(tmp_path, {"tests/old": ""}))))
    put(tmp_path, {**hiding, "tests/new": ""})
    assert scan(files).digest != first.digest


def test_outer_rules_stop_at_a_nested_repository(tmp_path):
    commit(put(tmp_path, {".gitignore": "lib/"}))
    commit(put(tmp_path / "inner", {"lib/code": ""}))
    assert "inner/lib/code" in paths(scan(tree_of(tmp_path)))


def test_the_digest_follows_content_whatever_the_times_say(tmp_path):
    files = tree_of(put(tmp_path, {"a/code": "good"}))
    code, first = tmp_path / "a/code", scan(files)
    times = code.stat().st_atime_ns, code.stat().st_mtime_ns
    code.write_text("good")
    (tmp_path / "empty").mkdir()
    assert scan(files).digest == first.digest

    code.write_text("evil")
    os.utime(code, ns=times)
    assert scan(files).digest != first.digest
    code.write_text("good")
    code.chmod(0o755)
    assert scan(files).digest != first.digest


def test_links_and_pipes_are_not_followed_and_any_name_will_do(tmp_path):
    root = put(tmp_path, {"outside/file": "", os.fsdecode(b"root/\xff\n"): ""}) / "root"
    (root / "link").symlink_to("../outside")
    os.mkfifo(root / "pipe")
    first = scan(files := tree_of(root))
    put(tmp_path, {"outside/file": "changed"})
    assert (len(paths(first)), scan(files).digest) == (3, first.digest)

    (root / "link").unlink()
    (root / "link").symlink_to("elsewhere")
    assert scan(files).digest != first.digest


def test_what_changed_since_an_instant(tmp_path):
    put(tmp_path, dict.fromkeys(["same", "touched", "edited", "early", "a/b/gone", "c/moved"], ""))
    scan(files := tree_of(tmp_path))
    put(tmp_path, {"early": "before the instant"})
    scan(files)
    instant = time.time_ns()
    time.sleep(0.015)
    put(tmp_path, {"touched": "", "edited": "now", "new": ""})
    (tmp_path / "a/b/gone").unlink()
    (tmp_path / "a/b").rmdir()
    (tmp_path / "c").rename(tmp_path / "d")
    expected = {"edited", "new", "a/b/gone", "c/moved", "d/moved"}
    assert set(scan(files).changed_since(instant)) == expected


def test_untouched_files_are_not_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SETTLE_NS", 0)
    first = scan(files := tree_of(put(tmp_path, {"a": "", "b/c": ""})))
    monkeypatch.setattr(folder.versions, "read_file", None)
    assert scan(files) is first


def test_a_repository_cannot_make_us_run_its_commands(tmp_path):
    root = commit(
        put(tmp_path, {"root/code": "good", "root/.gitattributes": "* filter=x"}) / "root"
    )
    for key in ("filter.x.clean", "core.fsmonitor"):
        git(root, "config", key, f"touch {tmp_path}/ran; cat")
    put(root, {"code": "evil", "new/file": ""})
    scan(files := tree_of(root))
    assert files.repository.uncommitted() == {"code", "new/file"}
    assert not (tmp_path / "ran").exists()

    git(root, "status")
    assert (tmp_path / "ran").exists(), "git itself would have"


def test_our_own_home_is_not_part_of_a_project(tmp_path):
    put(tmp_path, {"code": "", "ally/state": ""})
    assert paths(scan(tree_of(tmp_path, tmp_path / "ally"))) == {"code"}


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 3)
    with pytest.raises(Refused, match="gitignore"):
        tree_of(put(tmp_path, dict.fromkeys("abcd", ""))).scan()

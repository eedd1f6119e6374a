"""Each format of repository, and which project a folder belongs to."""

import pytest

from ally.common.errors import AllyError
from ally.project_ops.checks.scope import root_around
from tests.support.projects import commit, git, put, tree_of

FILES = {"a/code": "", "a/.gitignore": "!kept.log", "b/code": "", ".gitignore": "*.log"}


def repository(root):
    (tree := tree_of(root)).scan()
    return tree.repository


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("init --object-format=sha256", "status"),
        ("init", "update-index --split-index"),
        ("init", "sparse-checkout set --sparse-index a"),
    ],
)
def test_each_format_is_read(tmp_path, before, after):
    git(put(tmp_path, FILES), *before.split())
    git(commit(tmp_path), *after.split())
    put(tmp_path, {"a/code": "new", "a/kept.log": "", "a/other.log": ""})
    assert repository(tmp_path).uncommitted() == {"a/code", "a/kept.log"}
    assert repository(tmp_path / "a").uncommitted() == {"code", "kept.log"}


def test_one_that_git_refuses_is_refused_in_its_words(tmp_path):
    git(commit(put(tmp_path, FILES)), "config", "core.repositoryformatversion", "1")
    git(tmp_path, "config", "extensions.future", "true")
    with pytest.raises(AllyError, match="future"):
        repository(tmp_path).uncommitted()


def test_a_submodule_is_entered_without_running_its_filters(tmp_path):
    inner = commit(put(tmp_path / "root/inner", {"code": "old", ".gitattributes": "* filter=a=b"}))
    root = commit(put(tmp_path / "root", {".gitmodules": ""}))
    git(inner, "config", "filter.a=b.clean", f"touch {tmp_path}/ran; cat")
    put(inner, {"code": "new"})
    assert repository(root).uncommitted() == {"inner/code"}
    assert not (tmp_path / "ran").exists()


def test_a_branch_counts_from_where_it_left_the_base(tmp_path):
    git(commit(put(tmp_path, FILES)), "branch", "topic")
    git(commit(put(tmp_path, {"b/code": "the base went on"})), "tag", "base")
    git(tmp_path, "checkout", "topic")
    found = repository(commit(put(tmp_path, {"a/code": "new"})))
    assert found.committed_since("base") == {"a/code"}
    for wrong in ("missing", "--help"):
        with pytest.raises(AllyError, match="fetch"):
            found.committed_since(wrong)


@pytest.mark.parametrize(
    ("files", "is_repository", "root"),
    [
        (["package.json", "a/package.json"], True, ""),
        (["package.json", "a/package.json"], False, "a"),
        (["package.json", "a/ally.toml"], True, "a"),
        (["ally.toml", "a/b/Makefile"], False, ""),
        (["a/go.mod"], True, "a"),
        (["README"], True, ""),
    ],
)
def test_the_project_around_a_folder(tmp_path, files, is_repository, root):
    put(tmp_path, dict.fromkeys([*files, "a/b/code"], ""))
    if is_repository:
        commit(tmp_path)
    assert root_around(tmp_path / "a/b") == tmp_path / root

"""The wrappers here have the shapes that DSH 0.2.1rc2 gives. tests/e2e runs the real bubblewrap."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from ally.common.errors import Refused
from ally.common.sandbox import Grants, fit, listed_roots

BWRAP = ["bwrap", "--ro-bind", "/", "/", "--"]
PROFILE = "(version 1) (allow default) (deny file-write*)"
SEATBELT = ["sandbox-exec", "-p", PROFILE, "--"]
GRANTS = Grants(
    workspace=Path("/w"),
    hidden=[Path("/w/a/ally"), Path("/w/a/ally/dsh")],
    readable=[Path("/w/a/ally/tools")],
    writable=[Path("/w/a/ally/lane")],
    shared=[Path("/w"), Path("/listed")],
)


def programs_in(folder):
    folder.mkdir()
    for name in ("bwrap", "sandbox-exec"):
        (folder / name).touch(mode=0o755)
    return folder


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(folder := programs_in(tmp_path / "system")))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    return folder


def test_bubblewrap_pins_hides_and_then_grants(system):
    assert " ".join(fit(BWRAP, GRANTS)) == (
        f"{system}/bwrap --ro-bind / / --bind /listed /listed --bind /w/a /w/a --tmpfs /w/a/ally"
        " --ro-bind-try /w/a/ally/tools /w/a/ally/tools --bind /w/a/ally/lane /w/a/ally/lane"
        " --remount-ro /w/a/ally --"
    )


def test_read_only_binds_nothing_writable_but_the_lane():
    argv = fit(BWRAP, replace(GRANTS, shared=[]))
    assert [argv[i + 1] for i, word in enumerate(argv) if word == "--bind"] == ["/w/a/ally/lane"]


def test_root_loses_the_power_to_unmount(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    argv = " ".join(fit(BWRAP, GRANTS))
    assert "--cap-drop ALL" in argv
    assert "CAP_SYS_ADMIN" not in argv


def test_seatbelt_gets_rules_after_dshs_own(system):
    rules = [
        PROFILE,
        '(allow file-write* (subpath "/w") (subpath "/listed"))',
        '(deny file-write* file-read-data (subpath "/w/a/ally") (subpath "/w/a/ally/dsh"))',
        '(deny file-write* (subpath "/w/a/ally/tools"))',
        '(allow file-read-data (subpath "/w/a/ally/tools") (subpath "/w/a/ally/lane"))',
        '(allow file-write* (subpath "/w/a/ally/lane"))',
    ]
    assert fit(SEATBELT, GRANTS) == [f"{system}/sandbox-exec", "-p", " ".join(rules), "--"]


def test_seatbelt_quotes_paths_and_never_has_a_rule_without_one():
    profile = fit(SEATBELT, replace(GRANTS, shared=[], writable=[Path('/a"b\\c')]))[2]
    assert profile.endswith(r'(allow file-write* (subpath "/a\"b\\c"))')
    assert profile.count("(allow file-write*") == 1


@pytest.mark.parametrize("wrapper", [["/opt/landlock-run", "--"], ["node", "runner.js", "--"]])
def test_any_other_wrapper_is_refused(wrapper):
    with pytest.raises(Refused, match=r"cannot give a CLI a home.*danger-full-access"):
        fit(wrapper, GRANTS)


@pytest.mark.parametrize(
    "change", [{"workspace": Path("/w/a/ally/logs")}, {"shared": [Path("/w/a/ally")]}]
)
def test_a_workspace_or_root_inside_our_state_is_refused(change):
    with pytest.raises(Refused, match="agents must not see"):
        fit(BWRAP, replace(GRANTS, **change))


def test_the_wrapper_never_comes_from_the_workspace(tmp_path, system, monkeypatch):
    grants = replace(GRANTS, workspace=programs_in(tmp_path / "work"))
    monkeypatch.setenv("PATH", f"{grants.workspace}:{system}")
    assert fit(BWRAP, grants)[0] == f"{system}/bwrap"
    monkeypatch.setenv("PATH", str(grants.workspace))
    with pytest.raises(Refused, match="No bwrap outside the workspace"):
        fit(BWRAP, grants)


def test_a_root_may_be_the_users_link_but_not_one_that_an_agent_could_make(tmp_path):
    work, cache, target = (tmp_path / name for name in ("work", "cache", "target"))
    for folder in (work, cache, target / "part"):
        folder.mkdir(parents=True)
    for link in (tmp_path / "mine", work / "link", cache / "link"):
        link.symlink_to(target)
    (tmp_path / "chain").symlink_to("work/link")

    def granted(*names):
        return listed_roots([str(tmp_path / name) for name in names], work)

    assert granted("mine", "missing") == [target]
    assert granted("work/link", "work/link/part", "chain") == []
    assert granted("cache", "cache/link") == [cache]

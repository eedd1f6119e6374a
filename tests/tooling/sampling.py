"""A pytest plugin that runs a sample of the slow cases, another one at each commit."""

import hashlib
import math
import os
import secrets
import subprocess
from collections import defaultdict
from contextlib import suppress

import pytest

SEED = "TEST_SEED"
HARNESS_PARAMETERS = {"cli", "harness"}
"""Of the cases that differ only in one of these, one is run."""
WHOLE_COMMANDS = "ally"
"""A test with this fixture boots all of Ally for each command, and is a group of its own."""
SHARE = 0.6
"""Of the groups, in a run of the whole suite. With more, CI would take over 20 minutes."""


def pytest_addoption(parser):
    parser.addoption("--matrix", action="store_true", help="Run every sampled and long test")


def pytest_configure(config):
    # xdist's workers inherit the variable, so they all choose the same cases.
    os.environ[SEED] = os.environ.get(SEED) or commit_of(config.rootpath) or secrets.token_hex(6)


def pytest_report_header(config):
    return None if config.getoption("matrix") else f"sample: {SEED}={os.environ[SEED]}"


@pytest.hookimpl(trylast=True)  # After -k and -m, so that a test asked for by name is run.
def pytest_collection_modifyitems(config, items):
    if config.getoption("matrix"):
        return
    groups = defaultdict(list)
    for item in items:
        groups[group_of(item)].append(item.nodeid)
    running = set(groups.pop(None, []))
    seed, sampled = os.environ[SEED], list(groups)
    if config.args_source == pytest.Config.ArgsSource.TESTPATHS and not config.option.keyword:
        sampled.sort(key=lambda group: (group != "long", rank(seed, groups[group][0])))
        del sampled[math.ceil(len(sampled) * SHARE) :]
    running |= {choose(groups[group], seed) for group in sampled}
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in running])
    items[:] = [item for item in items if item.nodeid in running]


def group_of(item):
    """One case of each group is run. A case without a group is always run."""
    if item.get_closest_marker("long"):
        return "long"
    given = item.callspec.params if hasattr(item, "callspec") else {}
    if given.get("stack") == "cold":
        return item.parent.nodeid, "cold"
    if item.get_closest_marker("sampled"):
        return item.parent.nodeid, item.originalname
    if given.keys() & HARNESS_PARAMETERS:
        others = [(name, it) for name, it in given.items() if name not in HARNESS_PARAMETERS]
        return item.parent.nodeid, item.originalname, repr(others)
    return item.nodeid if WHOLE_COMMANDS in item.fixturenames else None


def choose(cases, seed):
    """The lowest hash wins, so a seed repeats its choice in a run of fewer tests too."""
    return min(cases, key=lambda case: rank(seed, case))


def rank(seed, case):
    return hashlib.sha256(f"{seed} {case}".encode()).digest()


def commit_of(folder):
    """Empty unless the folder is a git checkout that git can read."""
    with suppress(FileNotFoundError):
        command = ["git", f"--git-dir={folder / '.git'}", "rev-parse", "--verify", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()[:12]
    return ""

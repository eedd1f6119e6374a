"""The rules of .gitignore files."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from ...common.files import read_file

MAX_BYTES = 2**20
LITTER = "node_modules/\n__pycache__/\n.venv/\n.tox/\n.nox/\n*.egg-info/\n.coverage\n.DS_Store"
"""What checks leave behind even in a project that has no .gitignore."""


class RuleFile(NamedTuple):
    base: str
    """The absolute folder that its patterns are relative to, with a slash at the end."""
    text: str


Rules = tuple[RuleFile, ...]
"""Weakest first."""


def read_rules(base: str, path: Path) -> RuleFile:
    try:
        return RuleFile(base, os.fsdecode(read_file(path, MAX_BYTES)).removeprefix("\ufeff"))
    except OSError:
        return RuleFile(base, "")


def is_ignored(rules: Rules, path: str) -> bool:
    """`path` is absolute, and ends with a slash if it is a folder."""
    for base, text in reversed(rules):
        if text and (found := spec_of(text).check_file(path[len(base) :]).include) is not None:
            return found
    return False


@lru_cache(maxsize=1024)
def spec_of(text: str) -> GitIgnoreSpec:
    patterns: list[GitIgnoreSpecPattern] = []
    for line in text.splitlines():
        with suppress(ValueError, re.error):  # Git skips a pattern that makes no sense.
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)

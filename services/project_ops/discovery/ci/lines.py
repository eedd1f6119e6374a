"""A CI's steps as single commands, each with the folder and the variables that it runs with."""

import posixpath
import re
from collections.abc import Iterator

from ...workspace.tree import join
from ..manifests import Manifests
from ..programs import kind_of
from ..shell import commands
from .workflows import CiStep, steps

_EXPORT = re.compile(r"""(?:export )?(\w+)=(["']?)([^\s$`"']*)\2""")
_UNFOLLOWED = re.compile(r"\(\s*cd |\bpushd |<<")
_OTHER_VERSION = re.compile(r"(?!.* (?:-g|--global)).* [\w@/.-]+(?:@|==)\W?\d")


def ci_lines(manifests: Manifests) -> Iterator[CiStep]:
    """The `script` of each is one command."""
    job = spoilt = ""
    has_tested = False
    for step in steps(manifests):
        if step.job != job:
            job, spoilt, has_tested = step.job, "", False
        folder, variables = step.folder, dict(step.variables)
        for command in commands(step.script):
            kind = kind_of(command.core)
            if command.core.startswith("cd "):
                folder = join(folder, command.core[3:])
            elif exported := _EXPORT.fullmatch(command.text):
                variables[exported[1]] = exported[3]
            elif kind != "idle" and not re.match(r"""\w+="?\$?\(""", command.text):
                # A test in a pipe or in one branch of an `if` can still be run alone.
                is_test = kind == "test" or command.core.startswith(("tox", "nox"))
                stands_alone = command.certain or (is_test and "||" not in step.script)
                stands_alone &= not _UNFOLLOWED.search(step.script)
                tangled = "" if stands_alone else "it is one part of a longer script"
                yield step._replace(
                    script=re.sub(r"^(?:then|else) ", "", command.text),
                    folder="" if (place := posixpath.normpath(folder)) == "." else place,
                    variables=tuple(variables.items()),
                    obstacle=step.obstacle or spoilt or tangled,
                )
            if kind == "install" and has_tested and _OTHER_VERSION.match(command.core):
                spoilt = "its job has installed other versions by then"
            has_tested |= kind != "install" and "test" in command.core
        if re.search(r"[^&]&[ \t]*$", step.script, re.MULTILINE):
            spoilt = "its job starts a server first"

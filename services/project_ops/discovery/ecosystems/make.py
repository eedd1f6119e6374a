"""The explicit targets of a Makefile. Asking make itself would run its `$(shell)`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ...workspace.tree import join
from .. import names
from ..manifests import Manifests
from ..shell import Command, commands
from ..tasks import Declarations, Task, closure

NAMES = ("GNUmakefile", "makefile", "Makefile")

_RULE = re.compile(r"([^\s:=#][^:=#]*):{1,2}(?![:=])([^;#=]*)(?:;(.*)|#.*)?")
_TARGET = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_CONDITION = re.compile(r" *(ifn?eq|ifn?def|endif)\b")
_EXPANSION = re.compile(r"\$[({](?:[^(){}]++|[({][^(){}]*+[)}])*+[)}]")
_DEFINITION = re.compile(r"^(?:\w+ )?define .*?^endef\b", re.MULTILINE | re.DOTALL)
_INCLUDE = re.compile(r"^[-s]?include +([^#\n]*)", re.MULTILINE)
_ASSIGNMENT = re.compile(r"^(?:export )?(\w+) *+[:?+!]*= *(.*)", re.MULTILINE)
_VARIABLE = re.compile(r"(?<!\$)\$[({](\w+)[)}]")


def discover(manifests: Manifests) -> Declarations:
    declared, folders = Declarations(), [""]
    # Below a root that has one, a Makefile is likely a part of it that cannot run alone.
    if not any(map(manifests.exists, NAMES)):
        folders, _ = manifests.others("Makefile", ())
    for folder in folders:
        tasks = list(_targets(manifests, folder))
        if not folder or any(names.is_known(task.name) for task in tasks):
            declared.tasks += tasks
            declared.needs[folder] = set()
    declared.apart = set(declared.needs) - {""}
    return declared


def called(core: str) -> list[str]:
    found = re.match(r"make(?: -[sj]\d*| --(?:no-print-directory)?)*((?: [^\s=-]\S*)+)", core)
    return [word for word in found[1].split() if "=" not in word] if found else []


def recipe_commands(recipe: str) -> Iterator[Command]:
    """Each line has a shell of its own. One that starts with `-` may fail."""
    for line in recipe.replace("\\\n", " ").split("\n"):
        script = line.lstrip(" \t@+")
        for command in commands(script.lstrip("-@")):
            yield command._replace(certain=command.certain and not script.startswith("-"))


def _targets(manifests: Manifests, folder: str) -> Iterator[Task]:
    paths = [join(folder, name) for name in NAMES]
    manifest = next(filter(manifests.exists, paths))
    text = _with_includes(manifests, manifest).replace("\\\n", " ")
    rules, needs = _rules(_DEFINITION.sub("", text))
    phony = set(needs[".PHONY"])
    for name, runs in rules.items():
        is_public = _TARGET.fullmatch(name) and runs
        argv = ("make", "--", name) if is_public else ()
        task = Task("make", folder, name, manifest, argv, tuple(runs))
        is_there = is_public and (manifests.snapshot.root / folder / name).exists()
        if is_there and not phony & closure([name], needs):
            task = replace(task, manual=f"make would take it for the file `{name}`")
            if names.is_known(name) and names.purpose_of(name) != "build":
                message = f"There is a file or folder `{name}`, so make would pass that check "
                remedy = f"without running it. Add `.PHONY: {name}` to {manifest}."
                manifests.report(manifest, "target-is-a-file", message + remedy)
        yield task


def _with_includes(manifests: Manifests, manifest: str) -> str:
    texts, pending = {}, [manifest]
    while pending:
        if (path := pending.pop()) not in texts:
            texts[path] = manifests.text(path) or ""
            included = " ".join(_INCLUDE.findall(texts[path])).split()
            pending += (
                posixpath.normpath(join(posixpath.dirname(manifest), it)) for it in included
            )
    return "\n".join(texts.values())


def _rules(text: str) -> tuple[dict[str, list[Command]], dict[str, list[str]]]:
    """What each target runs, and the prerequisites of each."""
    rules: dict[str, list[Command]] = defaultdict(list)
    needs: dict[str, list[str]] = defaultdict(list)
    values = _variables(text)
    targets: list[str] = []
    depth = 0
    for line in text.split("\n"):
        for _ in range(3):  # A variable's value may name others.
            line = _VARIABLE.sub(lambda it: values.get(it[1], it[0]), line[:10_000])
        runs: list[Command] = []
        if line.startswith("\t"):
            runs += recipe_commands(re.sub(r"\$\((?:info|warning) [^()]*\)", "", line))
        elif condition := _CONDITION.match(line):
            depth += -1 if condition[1] == "endif" else 1
        elif rule := _RULE.fullmatch(_EXPANSION.sub("$", line)):
            targets = rule[1].split()
            runs += (Command(f"make {needed}") for needed in rule[2].split())
            runs += recipe_commands(rule[3] or "")
            for target in targets:
                needs[target] += rule[2].split()
        for target in targets:
            rules[target] += (it._replace(certain=it.certain and not depth) for it in runs)
    return rules, needs


def _variables(text: str) -> dict[str, str]:
    """Those whose value is beyond doubt: assigned once, or never."""
    assigned = defaultdict(list)
    for name, value in _ASSIGNMENT.findall(text):
        assigned[name].append(value.partition("#")[0].strip())
    values = {name: "" for name in _VARIABLE.findall(text) if name not in assigned}
    once = {name: found[0] for name, found in assigned.items() if len(found) == 1}
    return (
        values | {name: it for name, it in once.items() if "$(shell" not in it} | {"MAKE": "make"}
    )

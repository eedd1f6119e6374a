"""The public recipes of the root's justfile that need no argument."""

import re
import sys

from ..manifests import Manifests
from ..shell import Command, commands
from ..tasks import Declarations, Task
from .make import recipe_commands

NAMES = ("justfile", "Justfile", ".justfile", "JUSTFILE")

_DEFAULT = r"""=(?:"[^"\n]*"|'[^'\n]*'|`[^`\n]*`|\([^\n]*?\)(?![^ :])|[^\s:]+)"""
_RECIPE = re.compile(
    rf"^(?P<attributes>(?:\[.*\n)*+)@?(?P<name>[A-Za-z_][\w-]*+)"
    rf"(?P<parameters>(?: +[*+$]*[\w-]+(?:{_DEFAULT})?)*+) *:(?!=)(?P<needs>[^#\n]*).*"
    r"(?P<body>(?:\n(?:[ \t].*)?$)*+)",
    re.MULTILINE,
)


_SYSTEMS = {"linux", "macos", "unix", "windows", "openbsd", "freebsd", "netbsd"}
_THIS_SYSTEM = {"unix", "macos" if sys.platform == "darwin" else "linux"}


def discover(manifests: Manifests) -> Declarations:
    manifest, tasks = next(filter(manifests.exists, NAMES), NAMES[0]), []
    for recipe in _RECIPE.finditer(manifests.text(manifest) or ""):
        name, marks = recipe["name"], set(re.findall(r"[\[, ](\w+)", recipe["attributes"]))
        if marks & _SYSTEMS and not marks & _THIS_SYSTEM:
            continue
        hidden = name.startswith("_") or marks & {"private", "confirm"}
        callable_ = not (hidden or _needs_arguments(recipe["parameters"]))
        needs = re.findall(r"[\w-]+", re.sub(r"\(([\w-]+).*?\)", r" \1 ", recipe["needs"]))
        body = recipe["body"].strip()
        is_script = body.startswith("#!")
        own = commands(body, stops_at_failure=False) if is_script else recipe_commands(body)
        runs = (*(Command(f"just {needed}") for needed in needs), *own)
        argv = ("just", "--", name) if callable_ else ()
        tasks.append(Task("just", "", name, manifest, argv, runs))
    return Declarations(tasks)


def called(core: str) -> list[str]:
    found = re.fullmatch(r"just(?: --)?((?: \w[\w-]*)+)", core)
    return found[1].split() if found else []


def _needs_arguments(parameters: str) -> bool:
    bare = re.sub(rf"\S+?{_DEFAULT}", "", parameters).split()
    return any(not parameter.startswith("*") for parameter in bare)

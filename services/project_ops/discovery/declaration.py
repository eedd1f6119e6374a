"""The format of ally.toml. docs/checks.md describes it."""

import posixpath
import re
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

import msgspec
import tomli
from msgspec import Meta

from ...common.settings import suggest
from .tasks import DEFAULT_SECONDS

FILE = "ally.toml"
PURPOSES = ("test", "lint", "typecheck", "format", "build")
MAX_CHECKS = 1000

Text = Annotated[str, Meta(pattern=r"^[^\x00]*$")]


class Check(msgspec.Struct, omit_defaults=True):
    run: Text
    purpose: str
    folder: Text = ""
    paths: tuple[Text, ...] = ()
    needs: tuple[str, ...] = ()
    timeout: Annotated[float, Meta(gt=0, le=7 * 86400)] = DEFAULT_SECONDS
    env: dict[Annotated[str, Meta(pattern=r"^\w+$")], Text | int] = {}
    lock: str = ""
    copy: bool = False


_FIELDS = {field.name: field for field in msgspec.structs.fields(Check)}
_EXAMPLES = {
    "run": '"npm test"',
    "purpose": '"test"',
    "folder": '"web"',
    "paths": '["src", "*.toml"]',
    "needs": '["build"]',
    "timeout": "600, in seconds",
    "env": '{ TZ = "UTC" }',
    "lock": '"database"',
    "copy": "true",
}


class Wrong(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{FILE}: {key} {problem}")


def parse(text: str) -> dict[str, Check]:
    """Raises `Wrong`."""
    try:
        written = tomli.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it is not UTF-8 text" if "\0" in text else error
        raise Wrong("This", f"is not valid TOML: {cause}.") from None
    for key in written.keys() - {"checks"}:
        raise Wrong(f"`{key}`", "is unknown. Each check is a table such as [checks.unit].")
    tables = written.get("checks", {})
    if not isinstance(tables, dict) or len(tables) > MAX_CHECKS:
        raise Wrong("`checks`", f"must hold up to {MAX_CHECKS:,} tables such as [checks.unit].")
    checks = {name: _check(f"checks.{name}", table) for name, table in tables.items()}
    for name, check in checks.items():
        for needed in set(check.needs) - checks.keys():
            advice = suggest(needed, checks)
            raise Wrong(f"`checks.{name}.needs`", f"names {needed!r}, which is no check. {advice}")
    try:
        TopologicalSorter({name: check.needs for name, check in checks.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise Wrong(f"`checks.{cycle[0]}.needs`", f"makes a cycle: {' → '.join(cycle)}.") from None
    return checks


def _check(place: str, table: Any) -> Check:
    if not isinstance(table, dict):
        raise Wrong(f"`{place}`", f'must be a table, as in [{place}] with run = "npm test".')
    for key in table.keys() - _FIELDS.keys():
        raise Wrong(f"`{place}.{key}`", f"is unknown. {suggest(key, _FIELDS)}")
    values: dict[str, Any] = {}
    for key, field in _FIELDS.items():
        example = f"Write it like {key} = {_EXAMPLES[key]}."
        if field.required and not str(table.get(key, "")).strip():
            raise Wrong(f"`{place}.{key}`", f"is missing. {example}")
        try:
            values |= {key: msgspec.convert(table[key], field.type)} if key in table else {}
        except msgspec.ValidationError:
            raise Wrong(f"`{place}.{key}`", f"has a value that it cannot take. {example}") from None
    check = Check(**values)
    check.purpose = check.purpose.strip().lower()
    if check.purpose not in PURPOSES:
        raise Wrong(f"`{place}.purpose`", f"is unknown. {suggest(check.purpose, PURPOSES)}")
    folder = posixpath.normpath(check.folder.replace("\\", "/"))
    if re.match(r"/|\.\.(?:/|$)", folder):
        raise Wrong(f"`{place}.folder`", "must be inside the project, and relative to its root.")
    check.folder = "" if folder == "." else folder
    return check

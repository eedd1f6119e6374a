"""The format of a harness description, which docs/harnesses.md explains."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from ..common.errors import Invalid
from ..common.settings import read_toml, suggest
from . import placeholders
from .placeholders import Template

Text = Annotated[str, msgspec.Meta(min_length=1)]
Release = Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)*(-[\w.-]+)?$")]
FileName = Annotated[str, msgspec.Meta(pattern=r"^\.?\w[\w.-]*$")]
PackageName = Annotated[str, msgspec.Meta(pattern=r"^(@\w[\w.-]*/)?\w[\w.-]*$")]


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Cli(Table, frozen=True, kw_only=True):
    """Where a harness's program comes from."""

    command: FileName
    version_pattern: str = r"^(\d+\.\d+\S*)$"
    """Matches what the right program prints for `--version`. Its group is the version."""
    package: PackageName
    tested: Release
    minimum: Release | None = None
    path: Text
    """The real program, as a glob under `node_modules`."""
    node: Release | None = None
    """Set if the program is a script: the oldest Node that runs it."""
    helpers: tuple[Literal["rg", "bwrap"], ...] = ()


class Description(Table, frozen=True, kw_only=True):
    name: Text
    order: int = 100
    protocol: Literal["claude-stream-json", "codex-app-server", "acp"]
    wire: Literal["messages", "responses"]
    program: Cli
    args: tuple[Template, ...] = ()
    env: dict[str, Template] = {}
    files: dict[FileName, Template] = {}
    vendor_variables: tuple[str, ...] = ()
    project_commands: tuple[str, ...] = ()
    session_options: dict[str, str] = {}
    needs_end_marker: bool = False


def read_description(path: Path) -> Description:
    if path.stem == "dsh" or not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", path.stem):
        raise _wrong(path, 'the name must be lower-case letters, digits and dashes, and not "dsh"')
    try:
        description = msgspec.convert(read_toml(path), Description)
    except msgspec.ValidationError as error:
        raise _wrong(path, str(error).replace("`$.", "`")) from None
    for key, fault in _faults(description):
        raise _wrong(path, f"`{key}` {fault}")
    return description


def _faults(description: Description) -> Iterator[tuple[str, str]]:
    """What the types cannot express, as keys with their faults."""
    cli = description.program
    try:
        if re.compile(cli.version_pattern).groups != 1:
            yield "program.version_pattern", "needs exactly one group, around the version"
    except re.error as error:
        yield "program.version_pattern", f"is not a regular expression: {error}"
    if not re.fullmatch(r"[\w@][\w@./*?-]*", cli.path.replace("${platform}", "x")) or any(
        part in cli.path for part in ("..", "**")
    ):
        yield "program.path", "must be a path under node_modules, with only * ? and ${platform}"

    samples = dict.fromkeys(placeholders.NAMES, "0")
    public = {name: sample for name, sample in samples.items() if name != "token"}
    for key, template, values in [
        *((f"args[{index}]", arg, public) for index, arg in enumerate(description.args)),
        *((f"env.{name}", value, samples) for name, value in description.env.items()),
        *((f"files.{name}", text, samples) for name, text in description.files.items()),
    ]:
        try:
            placeholders.render(template, values)
        except KeyError as error:
            if (name := error.args[0]) == "token":
                yield key, "holds ${token}, which any process could read. Use `env` or `files`"
            else:
                yield key, f"holds the unknown placeholder ${{{name}}}. {suggest(name, values)}"


def _wrong(path: Path, fault: str) -> Invalid:
    ending = "" if fault.endswith((".", "?")) else "."
    return Invalid("BAD_DESCRIPTION", f"{path}: {fault}{ending} See docs/harnesses.md.")

"""The format of a harness description, which docs/harnesses.md explains."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec

from ..common.errors import Invalid
from ..common.settings import read_toml, suggest
from . import placeholders
from .placeholders import Template

_NAME = r"\.?\w[\w.-]*"
_PLAIN_NAME, _FILE_NAME = rf"^{_NAME}$", rf"^({_NAME}/)*{_NAME}$"
_LINK = re.compile(rf"\$\{{home\}}/{_NAME}|\$\{{config\}}(/{_NAME})*")
RELEASE = r"^\d+(\.\d+)*(-[\w.-]+)?$"

Text = Annotated[str, msgspec.Meta(min_length=1)]
Release = Annotated[str, msgspec.Meta(pattern=RELEASE)]
PlainName = Annotated[str, msgspec.Meta(pattern=_PLAIN_NAME)]
PackageName = Annotated[str, msgspec.Meta(pattern=r"^(@\w[\w.-]*/)?\w[\w.-]*$")]


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Cli(Table, frozen=True, kw_only=True):
    """Where a harness's program comes from."""

    command: PlainName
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


class Borrowed(Table, frozen=True, kw_only=True):
    """Keys of one of the user's settings files, to be merged into one of ours."""

    source: Text = msgspec.field(name="from")
    keys: tuple[Text, ...]
    where: dict[str, str] = {}
    """Of a list, only the items with these values."""
    into: Annotated[str, msgspec.Meta(pattern=_FILE_NAME)]


class User(Table, frozen=True, kw_only=True):
    """Where the user's own set-up for the plain CLI is."""

    folder: str = "~"
    variable: str = ""
    """If this is set, it names the folder."""
    instructions: str = ""
    settings: tuple[Borrowed, ...] = ()


class Description(Table, frozen=True, kw_only=True):
    name: Text
    order: int = 100
    protocol: Literal["claude-stream-json", "codex-app-server", "acp"]
    wire: Literal["messages", "responses"]
    program: Cli
    args: tuple[Template, ...] = ()
    # Templates too. `_launch_faults` checks them, as msgspec would not name the key at fault.
    env: dict[str, Any] = {}
    files: dict[str, Any] = {}
    links: dict[str, str] = {}
    user: User = User()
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
    for key, fault in (*_program_faults(description.program), *_launch_faults(description)):
        raise _wrong(path, f"`{key}` {fault}")
    return description


def _program_faults(cli: Cli) -> Iterator[tuple[str, str]]:
    try:
        if re.compile(cli.version_pattern).groups != 1:
            yield "program.version_pattern", "needs exactly one group, around the version"
    except re.error as error:
        yield "program.version_pattern", f"is not a regular expression: {error}"
    glob = cli.path.replace("${platform}", "x")
    if not re.fullmatch(r"[\w@][\w@./*?-]*", glob) or ".." in glob or "**" in glob:
        yield "program.path", "must be a path under node_modules, with only * ? and ${platform}"


def _launch_faults(description: Description) -> Iterator[tuple[str, str]]:
    public = [name for name in placeholders.NAMES if name not in placeholders.SECRETS]
    for index, arg in enumerate(description.args):
        yield from _template_faults(f"args[{index}]", arg, public)
    for table, templates in (("env", description.env), ("files", description.files)):
        for name, template in templates.items():
            if not re.fullmatch(_FILE_NAME if table == "files" else _PLAIN_NAME, name):
                yield f"{table}.{name}", "must be named with letters, digits and . _ - only"
            yield from _template_faults(f"{table}.{name}", template, placeholders.NAMES)
    folders = {"${home}", "${config}"} | {
        f"${{config}}/{folder}"
        for name in description.files
        for folder in PurePosixPath(name).parents
    }
    for link, target in description.links.items():
        # Deeper in the home, the agent could have made a folder on the way into a link.
        if not _LINK.fullmatch(link) or (link.rpartition("/")[0] or link) not in folders:
            yield f"links.{link}", "must be directly in ${home}, ${config} or a folder of `files`"
        yield from _template_faults(f"links.{link}", target, public)


def _template_faults(key: str, template: Any, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    if not isinstance(template, str | dict):
        yield key, "must be text in quotes, or a table"
        return
    try:
        placeholders.render(template, dict.fromkeys(names, "0"))
    except KeyError as error:
        if (name := error.args[0]) in placeholders.SECRETS:
            yield key, f"holds ${{{name}}}, which any process could read. Use `env` or `files`"
        else:
            yield key, f"holds the unknown placeholder ${{{name}}}. {suggest(name, names)}"


def _wrong(path: Path, fault: str) -> Invalid:
    ending = "" if fault.endswith((".", "?")) else "."
    return Invalid("BAD_DESCRIPTION", f"{path}: {fault}{ending} See docs/harnesses.md.")

"""The user's settings: one TOML file, overridden by ALLY_* variables."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli

from .errors import Invalid
from .home import Home

Seconds = Annotated[float, msgspec.Meta(gt=0)]


class Settings(msgspec.Struct, frozen=True):
    harness: str = "dsh"
    """For a new session that names none."""
    approvals: Literal["sandbox", "ask"] = "sandbox"
    check: bool = False
    """Run the project's checks after each turn that changed files."""
    check_retries: Annotated[int, msgspec.Meta(ge=0, le=10)] = 2
    """How often in a turn the agent is given failed checks to mend."""
    allowed_tools: tuple[str, ...] = ()
    """Globs for the MCP tools that need no approval."""
    writable_roots: tuple[str, ...] = ()
    readable_roots: tuple[str, ...] = ()
    """Private paths, and sockets, that an agent may use all the same."""
    pass_env: tuple[str, ...] = ()
    lane_turns: Annotated[int, msgspec.Meta(ge=1)] = 32
    lane_megabytes: Annotated[int, msgspec.Meta(ge=1)] = 2048
    """How much of the disk the lanes that are not in use may take together."""
    cache_megabytes: Annotated[int, msgspec.Meta(ge=1)] = 8192
    """For the package caches of all projects together."""
    checkpoint_megabytes: Annotated[int, msgspec.Meta(ge=1)] = 4096
    """For the checkpoints of all projects together."""
    checkpoint_days: Annotated[float, msgspec.Meta(gt=0)] = 30
    warm_lanes: Annotated[int, msgspec.Meta(ge=0)] = 4
    """How many CLIs may stay alive between turns."""
    warm_megabytes: Annotated[int, msgspec.Meta(ge=1)] = 2048
    warm_seconds: Seconds = 900
    silence_seconds: Seconds = 120
    stop_grace_seconds: Seconds = 3


def load_settings(home: Home, variables: Mapping[str, str] = os.environ) -> Settings:
    fields = {field.name: field for field in msgspec.structs.fields(Settings)}
    written = read_toml(home.settings) if home.settings.exists() else {}
    for name in written.keys() - fields.keys():
        advice = suggest(name, fields)
        raise Invalid("BAD_SETTINGS", f"{home.settings}: unknown setting {name!r}. {advice}")

    values = {}
    for name, field in fields.items():
        variable = f"ALLY_{name.upper()}"
        if text := variables.get(variable):
            origin, value = variable, _items(text) if field.default == () else text
        elif name in written:
            origin, value = f"{home.settings}: {name}", written[name]
        else:
            continue
        try:
            values[name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError as error:
            raise Invalid("BAD_SETTINGS", f"{origin}: {error}. See docs/commands.md.") from None
    if "harness" in values:
        values["harness"] = values["harness"].lower()  # As `--harness` takes any letter case.
    return Settings(**values)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise Invalid("BAD_TOML", f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomli.TOMLDecodeError, OSError) as error:
        raise Invalid("BAD_TOML", f"{path} cannot be read as TOML: {error}") from None


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The remedy for a misspelt name."""
    names = list(known)
    if nearest := get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {', '.join(names)}."

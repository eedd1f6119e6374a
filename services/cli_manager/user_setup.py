"""What a CLI takes over from the user's own set-up for it. Nothing there is ever written."""

import json
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyjson5
import tomli_w

from ..common.errors import Invalid
from ..common.files import read_file
from .description import Borrowed, User

MAX_BYTES = 64 * 2**20


class UserSetup:
    def __init__(self, user: User, hidden: Sequence[Path]) -> None:
        self.folder = Path(os.environ.get(user.variable) or user.folder).expanduser().absolute()
        self._user = user
        self._hidden = hidden

    def instructions(self) -> str:
        return self._read(self.folder / self._user.instructions) if self._user.instructions else ""

    def merged(self, files: dict[str, str]) -> dict[str, str]:
        """The description's files, with the listed keys of the user's settings and no others."""
        files = dict(files)
        for borrowed in self._user.settings:
            if picked := self._pick(borrowed):
                name = borrowed.into
                whole = _merge(_parse(name, files.get(name, "")), picked)
                dump = tomli_w.dumps if name.endswith(".toml") else json.dumps
                files[name] = dump(whole)
        return files

    def _pick(self, borrowed: Borrowed) -> dict[str, Any]:
        path = self.folder / Path(borrowed.source).expanduser()
        picked: dict[str, Any] = {}
        try:
            settings = _parse(path.name, self._read(path))
            for key in borrowed.keys:
                picked = _merge(picked, _only(settings, key.split("."), borrowed.where))
        except (ValueError, AttributeError, pyjson5.Json5Exception):
            # Going on without it would drop the user's deny rules. The error may quote a secret.
            raise Invalid("BAD_USER_SETUP", f"{path} cannot be parsed. Mend it.") from None
        return picked

    def _read(self, path: Path) -> str:
        real = Path(os.path.realpath(path))
        # An agent that works in the user's home folder could have made it a link to our files.
        if any(map(real.is_relative_to, self._hidden)):
            return ""
        try:
            return read_file(real, MAX_BYTES).decode("utf-8-sig")
        except (FileNotFoundError, NotADirectoryError):
            return ""
        except (OSError, UnicodeDecodeError):
            raise Invalid(
                "BAD_USER_SETUP", f"{path} is not readable UTF-8 text. Mend it."
            ) from None


def _parse(name: str, text: str) -> Any:
    return tomllib.loads(text) if name.endswith(".toml") else pyjson5.decode(text.strip() or "{}")


def _only(table: dict[str, Any], path: list[str], where: dict[str, str]) -> dict[str, Any]:
    first, *rest = path
    value = table.get(first)
    if value and rest:
        value = _only(value, rest, where)
    elif value and where:
        value = [item for item in value if where.items() <= item.items()]
    return {first: value} if value else {}


def _merge(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merge(ours.get(key), value) for key, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        return theirs + ours
    # In a table of rules, a plain decision of ours is what holds where theirs say nothing.
    return {"*": ours, **theirs} if isinstance(ours, str) and isinstance(theirs, dict) else theirs

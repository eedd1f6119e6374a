"""Parsing, picking from and merging the tables of a CLI's settings. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyjson5
import tomli


def parse_settings(name: str, text: str) -> Any:
    """TOML or JSON with comments, by the file's name. Raises ValueError."""
    if name.endswith(".toml"):
        return tomli.loads(text)
    try:
        return pyjson5.decode(text.strip() or "{}")
    except pyjson5.Json5Exception:
        raise ValueError(name) from None


def look_up(table: Any, path: Sequence[str]) -> Any:
    """None if it is not there."""
    for key in path:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def placed(path: Sequence[str], value: Any) -> Any:
    return {path[0]: placed(path[1:], value)} if path else value


def translated(value: Any, values: Mapping[str, object]) -> Any:
    """Only the entries whose value is in `values`, with their new value. None if none is."""
    if not isinstance(value, dict):
        return values.get(str(value).lower())
    entries = {key: translated(item, values) for key, item in value.items()}
    return {key: item for key, item in entries.items() if item is not None} or None


def leaves(value: Any, path: str, *, into_lists: bool = False) -> Iterator[tuple[str, Any]]:
    """Each value that is not a table, with its dotted key."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}", into_lists=into_lists)
    elif isinstance(value, list) and into_lists:
        for item in value:
            yield from leaves(item, path, into_lists=True)
    else:
        yield path, value


def merge(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        # Theirs come last and in their own order, which decides between rules in some CLIs.
        kept = {key: value for key, value in ours.items() if key not in theirs}
        return kept | {key: merge(ours.get(key), value) for key, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        return theirs + ours
    # Where one side is a single decision and the other a table, it stands for the pattern "*".
    if isinstance(ours, str) and isinstance(theirs, dict):
        return {"*": ours, **theirs}
    if isinstance(ours, dict) and isinstance(theirs, str):
        return merge(ours, {"*": theirs})
    return theirs

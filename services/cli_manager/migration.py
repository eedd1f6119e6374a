"""Brings a description that was written for an earlier release up to today's format."""

from typing import Any

import tomli


def migrated(table: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError, with the key at fault. The user's file is never rewritten."""
    # Until 0.3, the table `acp` was the text of a file.
    match table:
        case {"files": {"acp.toml": _}, "acp": _}:
            raise ValueError('`files."acp.toml"` and `acp` are both set. Keep only `acp`')
        case {"files": {"acp.toml": text, **files}}:
            try:
                return {**table, "files": files, "acp": tomli.loads(text)}
            except tomli.TOMLDecodeError, AttributeError, TypeError:
                raise ValueError('`files."acp.toml"` is not TOML text. Use `acp` instead') from None
    return table

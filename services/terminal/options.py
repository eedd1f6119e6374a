"""What the user may choose for a session. `ally --help` imports this, so it stays light."""

from collections.abc import Sequence
from typing import NamedTuple

MODES = ("read-only", "workspace-write", "danger-full-access")


class Choices(NamedTuple):
    """As the user typed them. An empty one keeps the session's value, or takes the default."""

    harness: str = ""
    provider: str = ""
    model: str = ""
    effort: str = ""
    mode: str = ""
    session: str = ""
    cwd: str = ""
    planning: bool | None = None
    check: bool | None = None
    add_dirs: Sequence[str] = ()


class CheckOptions(NamedTuple):
    """Those of `ally check`."""

    cwd: str
    mode: str
    everything: bool
    base: str
    again: bool
    only_plan: bool

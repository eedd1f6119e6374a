"""One adapter for each protocol that a CLI can speak."""

from .acp import AcpAdapter
from .base import Adapter
from .claude import ClaudeAdapter
from .codex import CodexAdapter

ADAPTERS: dict[str, type[Adapter]] = {
    "claude-stream-json": ClaudeAdapter,
    "codex-app-server": CodexAdapter,
    "acp": AcpAdapter,
}

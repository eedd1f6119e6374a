"""Harness Ally: one conversation in DeepSeek Harness, run by any coding agent."""

import os
import sys

# gRPC's core reads these when it loads, and otherwise prints on the user's terminal.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

# In `python -m ally.SERVICE`. structlog loads rich if it can: a fifth of a service's start.
if sys.argv[:1] == ["-m"]:
    sys.modules["rich"] = None  # type: ignore[assignment]

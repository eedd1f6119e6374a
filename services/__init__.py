"""Harness Ally: one conversation in DeepSeek Harness, run by any coding agent."""

import os

# gRPC's core reads these when it loads, and otherwise prints on the user's terminal.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

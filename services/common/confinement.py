"""The sandbox of all that runs for an agent: its CLI, and the project's tasks."""

from collections.abc import Sequence
from pathlib import Path

from ally_protos.v1.host_pb2 import (
    SANDBOX_MODE_DANGER_FULL_ACCESS,
    SANDBOX_MODE_WORKSPACE_WRITE,
    ConfineRequest,
    SandboxPolicy,
)
from ally_protos.v1.host_pb2_grpc import HostStub

from . import sandbox
from .peer import Peer
from .service import Environment


async def confine(
    env: Environment,
    host: Peer[HostStub],
    session: str,
    policy: SandboxPolicy,
    readable: Sequence[Path],
    writable: Sequence[Path],
) -> list[str]:
    """What goes before an argv. The folders are those of ours that the program needs."""
    if policy.mode == SANDBOX_MODE_DANGER_FULL_ACCESS:
        return []
    async with host() as stub:
        confined = await stub.Confine(ConfineRequest(session=session, policy=policy, argv=["true"]))
    workspace, dsh_home = Path(policy.workspace), Path(confined.dsh_home).resolve()
    shared = [workspace, *sandbox.listed_roots(env.settings.writable_roots, workspace)]
    grants = sandbox.Grants(
        workspace=workspace,
        hidden=[env.home.root, dsh_home],
        readable=[env.home.tools, *readable, dsh_home / "attachments"],
        writable=writable,
        shared=shared if policy.mode == SANDBOX_MODE_WORKSPACE_WRITE else [],
    )
    return sandbox.fit(confined.argv[:-1], grants)

"""`ally serve`, `ally install` and `ally trust`, with the real services."""

import json
import subprocess
from pathlib import Path

from ally.common.peer import Peer
from ally.common.run import Run
from ally_protos.v1.lanes_pb2 import FolderRef
from ally_protos.v1.lanes_pb2_grpc import LanesStub
from tests.terminal.rig import COMMAND, eventually


async def test_serve_tells_a_host_how_to_reach_it_and_trust_is_seen_there(ally):
    process = ally.start("serve")
    process.stdin.close()
    told = json.loads(process.stdout.readline())
    lanes = Peer(Run(Path(told["ALLY_RUN"]), told["ALLY_SECRET"]), "lanes", LanesStub)

    async def is_trusted():
        async with lanes() as stub:
            return (await stub.GetTrust(FolderRef(folder=str(ally.workspace)))).trusted

    assert ally("trust").returncode == 0
    assert await is_trusted()
    assert ally("trust", "--revoke").returncode == 0
    assert not await is_trusted()

    await lanes.close()
    process.terminate()
    assert (process.wait(), process.stdout.read(), process.stderr.read()) == (143, b"", b"")
    assert ally.processes() == []


def test_serve_goes_with_the_process_that_started_it(ally):
    script = ["/bin/sh", "-c", '"$0" serve & wait', COMMAND]
    with subprocess.Popen(script, env=ally.env, stdout=subprocess.PIPE) as parent:
        assert b"ALLY_RUN" in parent.stdout.readline()
        parent.kill()
    eventually(lambda: not ally.processes())


def test_install(ally):
    done = ally("install", "Codex", "dsh")
    assert done.returncode == 0
    assert "Codex" in done.stdout

    refused = ally("install", "codex", "nothing")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "kimi-code" in refused.stderr

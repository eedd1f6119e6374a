"""`ally check`."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

from ally_protos.v1.host_pb2 import Workspace
from ally_protos.v1.lanes_pb2 import FolderRef
from ally_protos.v1.project_ops_pb2 import CheckRequest

from ...client import stack
from ...common.errors import AllyError
from ...common.names import OWN_HARNESS
from ...common.server import as_ally_error
from .. import inputs
from ..command import Terminal
from ..options import CheckOptions, Choices
from ..views.check_views import CheckText, event_fields
from ..views.json_view import fields

STOPPED = AllyError("ABORTED", "The checks were stopped.")


async def check(terminal: Terminal, options: CheckOptions) -> int:
    try:
        return await _check(terminal, options)
    except (Exception, asyncio.CancelledError) as cause:
        stopped = isinstance(cause, asyncio.CancelledError)
        if not terminal.as_json:
            if stopped:
                terminal.view.note(STOPPED.message)
            raise
        error = fields(STOPPED if stopped else as_ally_error(cause), "code", "message")
        terminal.view.say(json.dumps({"type": "verdict", "verdict": "failed", "error": error}))
        return terminal.interrupts.exit_code or 1


async def _check(terminal: Terminal, options: CheckOptions) -> int:
    home, view = terminal.home, terminal.view
    opening = inputs.open_request(Choices(OWN_HARNESS, mode=options.mode, cwd=options.cwd or "."))
    request = CheckRequest(
        everything=options.everything,
        base=inputs.utf8(options.base),
        again=options.again,
        only_plan=options.only_plan,
        workspace=Workspace(root=opening.cwd, since_ms=time.time_ns() // 10**6),
    )
    text = CheckText(view, is_list=options.only_plan)
    view.status("Starting")
    async with AsyncExitStack() as held:
        services = await held.enter_async_context(stack.services(home))
        if not options.only_plan:  # DSH gives the sandbox, in which the whole project is writable.
            console = await held.enter_async_context(stack.embedded_dsh(home, services, view.note))
            async with services.project_ops() as ops:
                opening.cwd = (await ops.Locate(FolderRef(folder=opening.cwd))).folder
            async with console() as stub:
                state = await stub.Open(opening)
            request.session = state.session
            request.workspace.CopyFrom(state.workspace)
        view.status("Planning")
        async with services.project_ops() as ops:
            async for event in ops.Check(request):
                if terminal.as_json:
                    view.say(json.dumps(event_fields(event)))
                else:
                    text.show(event)
    is_good = not event.plan.diagnostics if options.only_plan else event.verdict.verdict == "passed"
    return 0 if is_good else 1

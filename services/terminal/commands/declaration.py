"""`ally check --init` and `--accept`, which are about ally.toml."""

import json

from ally_protos.v1.lanes_pb2 import FolderRef

from ...client import stack
from .. import inputs
from ..command import Terminal
from ..views.check_views import listed_fields
from ..views.tables import table
from ..views.wording import harmless, one_line


async def init(terminal: Terminal, cwd: str) -> None:
    view, folder = terminal.view, FolderRef(folder=inputs.folder(cwd or "."))
    async with stack.services(terminal.home) as services, services.project_ops() as ops:
        declared = await ops.Declare(folder)
    if terminal.as_json:
        checks, left_out = list(map(listed_fields, declared.checks)), list(declared.left_out)
        found = {"type": "declared", "path": declared.path, "checks": checks, "left_out": left_out}
        view.say(json.dumps(found))
        return
    rows = [[it.task, it.purpose, one_line(it.command)] for it in declared.checks]
    view.say(table(["Check", "Purpose", "Runs"], rows, "<<<"))
    if count := len(declared.left_out):
        view.say(f"Left out: {count} of the CI's commands. The file says which, and why.")
    view.say(harmless(f"Wrote {declared.path}. Read it, then try `ally check --all`."))


async def accept(terminal: Terminal, cwd: str) -> None:
    folder = FolderRef(folder=inputs.folder(cwd or "."))
    async with stack.services(terminal.home) as services, services.project_ops() as ops:
        root = (await ops.Accept(folder)).folder
    said = harmless(f"The checks of {root} count as yours, as they are now.")
    terminal.view.say(
        json.dumps({"type": "accepted", "folder": root}) if terminal.as_json else said
    )

"""Which evidence an ally.toml is made from, and the writing of it."""

import os

from ally_protos.v1.project_ops_pb2 import Declared, ListedTask

from ...common.errors import Duplicate, NotFound, Refused
from ..discovery.ci.workflows import DELEGATED
from ..discovery.declaration import FILE
from ..discovery.discovered import DiscoveredProject
from ..discovery.tasks import CHECKS
from ..workspace.tree import Snapshot
from .draft import Draft
from .from_ci import take_from_ci
from .from_manifests import take_from_manifests, take_pre_commit

STYLE = CHECKS - {"test"}
EXAMPLE = '[checks.unit] with run = "./run-tests" and purpose = "test"'


def declare(snapshot: Snapshot) -> Declared:
    if os.path.lexists(path := snapshot.root / FILE):
        raise Duplicate("ALREADY_DECLARED", f"{path} exists. Edit it, or move it away first.")
    draft = propose(snapshot)
    if not draft.proposed:
        found = " ".join(f"Left out: {it}." for it in draft.left_out[:3])
        message = f"No check was found in the CI or the manifests of {snapshot.root}. {found}"
        raise NotFound("NO_CHECKS", f"{message.strip()} Write {FILE} by hand: {EXAMPLE}.")
    try:
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(draft.text())
    except OSError as error:
        raise Refused("CANNOT_WRITE", f"{path} cannot be written: {error.strerror}.") from None
    checks = (
        ListedTask(task=it.name, purpose=it.check.purpose, command=it.check.run, why=it.origin)
        for it in draft.proposed
    )
    return Declared(path=str(path), checks=checks, left_out=dict.fromkeys(draft.left_out))


def propose(snapshot: Snapshot) -> Draft:
    """The CI says what counts. The manifests fill in what it lacks, or does not show."""
    draft, project = Draft(), DiscoveredProject(snapshot)
    take_from_ci(draft, project, [line for line in project.ci if line.is_for_pull_requests])
    if "test" not in draft.purposes:
        take_from_ci(draft, project, [line for line in project.ci if not line.is_for_pull_requests])
    is_hidden = not draft.proposed or any(line.obstacle == DELEGATED for line in project.ci)
    wanted = ({"test"} - draft.purposes) | (STYLE if is_hidden else set())
    if is_hidden or not STYLE & draft.purposes:
        take_pre_commit(draft, project)
    take_from_manifests(draft, project, wanted)
    take_from_manifests(rest := Draft(), project, STYLE - wanted - draft.kinds)
    draft.unused = [it.check.run for it in rest.proposed if not any(draft.covering(it))]
    draft.left_out += (found.message for found in project.problems([""]))
    return draft

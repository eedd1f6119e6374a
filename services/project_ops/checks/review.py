"""What a turn left behind: the files that really changed, and whether the work is verified."""

import asyncio
import os
import posixpath
from contextlib import suppress
from pathlib import Path

from ally_protos.v1 import turn_pb2
from ally_protos.v1.project_ops_pb2 import ReviewRequest, ReviewResponse

from ...common.errors import Refused
from ..discovery.ecosystems import MANIFESTS
from ..workspace.tree import Snapshot, printable
from . import weakening
from .gate import Gate
from .planning import Plan
from .scope import Scope
from .workbench import Workbench

MAX_FILES = 100
MAX_TESTS = 20

VERIFICATIONS = {
    "passed": turn_pb2.VERIFICATION_VERIFIED,
    "failed": turn_pb2.VERIFICATION_FAILED,
    "stale": turn_pb2.VERIFICATION_STALE,
    "pending": turn_pb2.VERIFICATION_NOT_CHECKED,
}


async def first_look(bench: Workbench, scope: Scope) -> None:
    """Notes how things stand before an agent has worked."""
    checkout = bench.checkout(scope.root)
    if not checkout.watch.too_large:
        snapshot = await checkout.watch.snapshot()
        await bench.authors.remember_users(snapshot, scope.since_ns)
        await asyncio.to_thread(weakening.note_scripts, checkout, snapshot)


async def review(bench: Workbench, scope: Scope, request: ReviewRequest) -> ReviewResponse:
    if bench.checkout(scope.root).watch.too_large:
        return ReviewResponse()
    response, tests = ReviewResponse(), set[str]()
    if request.since_ms:
        # Shielded, so that an edit of ally.toml is remembered even if the caller cannot wait.
        response, tests = await asyncio.shield(_after_tools(bench, scope, request))
    receipts = await bench.evidence.newest(scope.root)
    sessions = {receipt.session for receipt in receipts.values()}
    if scope.session in bench.interested or scope.session in sessions:
        plan = await bench.plan(scope, all_if_unchanged=True)
        found = Gate(scope.session, receipts).judge(plan)
        response.verification = VERIFICATIONS[found.verdict]
        response.note.reason = found.explanation
        tests.update(await _weakened_in_session(bench, scope, plan))
    if tests:
        response.note.changed_tests.extend(map(printable, sorted(tests)[:MAX_TESTS]))
        response.note.changed_test_count = len(tests)
    return response


async def _after_tools(
    bench: Workbench, scope: Scope, request: ReviewRequest
) -> tuple[ReviewResponse, set[str]]:
    """The changed files, and the tests and checks that the turn has changed."""
    checkout, since = bench.checkout(scope.root), request.since_ms * 10**6
    snapshot, began = await checkout.watch.snapshot(), request.turn_ms * 10**6 or since
    changed = list(snapshot.changed_since(since))
    tests = {
        *await bench.authors.blame(snapshot, began),
        *weakening.tests_changed_since(snapshot, began),
    }
    for root in await bench.others(scope):
        blamed = await bench.authors.blame(await bench.checkout(root).watch.snapshot(), began)
        tests.update(os.path.relpath(root / path, scope.root) for path in blamed)
    if any(posixpath.basename(path) in MANIFESTS for path in changed):
        await asyncio.to_thread(weakening.note_scripts, checkout, snapshot)
    tests.update(weakening.scripts_changed_since(checkout, began))
    return _files(scope, snapshot, changed, since), tests


async def _weakened_in_session(bench: Workbench, scope: Scope, plan: Plan) -> list[str]:
    found = weakening.scripts_changed_since(bench.checkout(scope.root), scope.since_ns)
    for snapshot in (part.project.snapshot for part in plan.parts):
        with suppress(Refused):  # The verdict says so.
            outset = await bench.checkout(snapshot.root).outset(scope)
            paths = await asyncio.to_thread(
                weakening.committed_tests_changed, scope, snapshot, outset
            )
            found += (os.path.relpath(snapshot.root / path, scope.root) for path in paths)
    return found


def _files(scope: Scope, snapshot: Snapshot, changed: list[str], since: int) -> ReviewResponse:
    """An edit says more than one of many files that a command has generated."""
    folder = Path(scope.workspace.root).resolve()
    first = sorted(changed, key=lambda it: (snapshot.added.get(it, 0) >= since, it))[:MAX_FILES]
    shown = {path: printable(os.path.relpath(scope.root / path, folder)) for path in first}
    return ReviewResponse(
        files=shown.values(),
        deleted=[name for path, name in shown.items() if path in snapshot.removed],
        more_files=len(changed) - len(first),
    )

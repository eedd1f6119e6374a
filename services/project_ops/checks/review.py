"""What a turn left behind: the files that really changed, and whether the work is verified."""

import asyncio
import os
import posixpath
import re
from pathlib import Path

from ally_protos.v1 import turn_pb2
from ally_protos.v1.project_ops_pb2 import ReviewRequest, ReviewResponse

from ..discovery.ecosystems import MANIFESTS
from ..workspace.tree import Snapshot, printable
from ..workspace.versions import blob_of
from . import authorship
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
_TEST_FILE = re.compile(
    r"(?:^|/)(?:(?:tests?|specs?|e2e|testdata|__tests__|__snapshots__)/"
    r"|(?:tests?(?:[_-][^/]*)?|conftest|[^/]*(?:[._-](?:tests?|spec)|Tests?))\.\w+$)"
)


async def first_look(bench: Workbench, scope: Scope) -> None:
    """Notes how things stand before an agent has worked."""
    checkout = bench.checkout(scope.root)
    if not checkout.watch.too_large:
        await authorship.is_users(bench.evidence, scope, (await checkout.project()).snapshot)


async def review(bench: Workbench, scope: Scope, request: ReviewRequest) -> ReviewResponse:
    response, checkout = ReviewResponse(), bench.checkout(scope.root)
    if checkout.watch.too_large:
        return response
    tests: set[str] = set()
    if request.since_ms:
        # Shielded, so that an edit of ally.toml is remembered even if the caller cannot wait.
        snapshot = await asyncio.shield(_look(bench, scope, request.turn_ms or request.since_ms))
        changed = list(snapshot.changed_since(request.since_ms * 10**6))
        response.MergeFrom(_files(scope, snapshot, changed, request.since_ms * 10**6))
        if request.turn_ms:
            if any(posixpath.basename(path) in MANIFESTS for path in changed):
                await checkout.project()
            began = request.turn_ms * 10**6
            tests.update(id_ for id_, when in checkout.redefined.items() if when >= began)
            tests.update(_old_tests_changed(snapshot, began))
    receipts = await bench.evidence.newest(scope.root)
    if scope.session in bench.interested or any(
        it.session == scope.session for it in receipts.values()
    ):
        plan = await bench.plan(scope, all_if_unchanged=True)
        found = Gate(scope.session, receipts).judge(plan)
        response.verification, response.note.reason = (
            VERIFICATIONS[found.verdict],
            found.explanation,
        )
        if request.since_ms:
            tests.update(_tests_changed_elsewhere(scope, plan))
    if tests:
        response.note.changed_tests.extend(map(printable, sorted(tests)[:MAX_TESTS]))
        response.note.changed_test_count = len(tests)
    return response


async def _look(bench: Workbench, scope: Scope, turn_ms: int) -> Snapshot:
    snapshot = await bench.checkout(scope.root).watch.snapshot()
    await authorship.is_users(bench.evidence, scope, snapshot, turn_ms)
    return snapshot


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


def _old_tests_changed(snapshot: Snapshot, began: int) -> list[str]:
    changed = filter(_TEST_FILE.search, snapshot.changed_since(began))
    return [path for path in changed if snapshot.added.get(path, 0) < began]


def _tests_changed_elsewhere(scope: Scope, plan: Plan) -> list[str]:
    """All the files of a new worktree are new, so they are compared with the session's own."""
    own, *others = (part.project.snapshot for part in plan.parts)
    return [
        f"{os.path.relpath(other.root, scope.root)}/{path}"
        for other in others
        if (other.root / ".git").is_file()
        for path in own.paths()
        if _TEST_FILE.search(path) and blob_of(other.hash_of(path)) != blob_of(own.hash_of(path))
    ]

"""Which existing tests, and which scripts that run checks, have been changed or deleted."""

import re

from ..discovery import names
from ..discovery.ecosystems import ECOSYSTEMS
from ..discovery.manifests import Manifests
from ..workspace.tree import Snapshot
from ..workspace.versions import blob_of
from .checkout import Checkout, Outset
from .elsewhere import is_new
from .scope import Scope

_TEST_FILE = re.compile(
    r"(?:^|/)(?:(?:tests?|specs?|e2e|testdata|__tests__|__snapshots__)/"
    r"|(?:tests?(?:[_-][^/]*)?|conftest|[^/]*(?:[._-](?:tests?|spec)|Tests?))\.\w+$)"
)


def tests_changed_since(snapshot: Snapshot, instant: int) -> list[str]:
    changed = filter(_TEST_FILE.search, snapshot.changed_since(instant))
    return [path for path in changed if snapshot.added.get(path, 0) < instant]


def committed_tests_changed(scope: Scope, snapshot: Snapshot, outset: Outset) -> list[str]:
    """In the whole session, also where no snapshot saw it, as before a restart. This blocks."""
    suspects = {*outset.changed, *snapshot.changed_since(scope.since_ns)}
    return [
        path
        for path in filter(_TEST_FILE.search, suspects)
        if outset.blobs.get(path, now := blob_of(snapshot.hash_of(path))) != now
        and is_new(snapshot.root / path, scope)
    ]


def note_scripts(checkout: Checkout, snapshot: Snapshot) -> None:
    """A declared check often only calls one of these. This blocks."""
    manifests = Manifests(snapshot)
    now = {
        (task.manifest, task.name): task.commands
        for ecosystem in ECOSYSTEMS.values()
        for task in ecosystem.discover(manifests).tasks
        if task.commands and names.purpose_of(task.name) not in ("other", "build")
    }
    known: dict[tuple[str, str], tuple[object, int]] = {key: (runs, 0) for key, runs in now.items()}
    known |= checkout.scripts
    checkout.scripts = {
        key: (runs, when) if now.get(key) == runs else (now.get(key), snapshot.changed_at(key[0]))
        for key, (runs, when) in known.items()
    }


def scripts_changed_since(checkout: Checkout, instant: int) -> list[str]:
    changed = (key for key, (_, when) in checkout.scripts.items() if when >= instant)
    return [f"{manifest} ({name})" for manifest, name in changed]

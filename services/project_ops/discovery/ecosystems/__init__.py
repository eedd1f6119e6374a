"""One module for each kind of project."""

from collections.abc import Callable
from typing import NamedTuple

from ..declaration import FILE
from ..manifests import Manifests
from ..tasks import Declarations
from . import cargo, go, just, make, npm, python


class Ecosystem(NamedTuple):
    discover: Callable[[Manifests], Declarations]
    manifests: tuple[str, ...]
    """Any of these shows the root of such a project."""
    called: Callable[[str], list[str]] = lambda _: []
    """The names of its tasks that a command runs, given the command's `core`."""


ECOSYSTEMS = {
    "package": Ecosystem(npm.discover, (npm.MANIFEST, npm.PNPM_WORKSPACE), npm.called),
    "make": Ecosystem(make.discover, make.NAMES, make.called),
    "just": Ecosystem(just.discover, just.NAMES, just.called),
    "python": Ecosystem(python.discover, python.MANIFESTS, python.called),
    "cargo": Ecosystem(cargo.discover, (cargo.MANIFEST,)),
    "go": Ecosystem(go.discover, (go.MANIFEST, go.WORK)),
}

MANIFESTS = tuple(name for ecosystem in ECOSYSTEMS.values() for name in ecosystem.manifests)
ROOT_FILES = (FILE, *MANIFESTS, *npm.LOCKFILES, *npm.SETTINGS)
"""These decide what a task runs, so they are watched even if the project ignores them."""

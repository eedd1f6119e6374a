"""Which project a folder belongs to."""

import os
import stat
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path

from ...common.files import real


def project_root(folder: Path, declaration: str, manifests: Collection[str]) -> Path:
    """The nearest folder with the `declaration`, or the repository's outermost with a manifest.

    Outside a repository nothing says where a project ends, so the nearest manifest decides.
    """
    upwards = [folder, *takewhile(_could_be_a_project, folder.parents)]
    top = next((it for it in upwards if os.path.lexists(it / ".git")), None)
    inside = [it for it in upwards if not top or it.is_relative_to(top)]
    declaring = [it for it in inside if os.path.lexists(it / declaration)]
    described = [it for it in inside if any((it / name).exists() for name in manifests)]
    return [*declaring, *(reversed(described) if top else described), top or folder][0]


def _could_be_a_project(folder: Path) -> bool:
    """A manifest in the home folder is a stray, and one in /tmp could be anybody's."""
    is_shared = folder.stat().st_mode & stat.S_ISVTX
    return not (is_shared or real(Path.home()).is_relative_to(folder))

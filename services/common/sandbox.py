"""Fits DSH's sandbox wrapper to a lane: a home that it can write, and our state out of sight."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import Refused

UNCONFINED = "To run without a sandbox, choose the mode danger-full-access."


@dataclass(frozen=True)
class Grants:
    workspace: Path
    hidden: Sequence[Path]
    """Neither readable nor writable, but for what is granted below."""
    readable: Sequence[Path]
    writable: Sequence[Path]
    """The lane's own folders."""
    shared: Sequence[Path]
    """All else that the agent can write: the workspace, unless read-only, and the user's roots."""


def listed_roots(names: Sequence[str], workspace: Path) -> list[Path]:
    """The user's writable roots, less any that an agent could have pointed somewhere else."""
    roots = [root for name in names if (root := Path(name).expanduser().absolute()).exists()]
    exposed = [workspace, *(root.resolve() for root in roots)]

    def redirected(path: Path) -> bool:
        return any(
            _within(link.parent.resolve(), exposed) or redirected(link.parent / link.readlink())
            for link in filter(Path.is_symlink, (path, *path.parents))
        )

    return [root.resolve() for root in roots if not redirected(root)]


def fit(wrapper: Sequence[str], grants: Grants) -> list[str]:
    """`wrapper` is DSH's argv up to the command, and so is the result."""
    for folder in (grants.workspace, *grants.shared):
        for hidden in grants.hidden:
            if folder.is_relative_to(hidden):
                raise Refused(
                    "BAD_WORKSPACE",
                    f"{folder} is inside {hidden}, which agents must not see. Use another folder.",
                )
    if not (fitter := FITTERS.get(Path(wrapper[0]).name)):
        raise Refused(
            "SANDBOX_UNAVAILABLE",
            f"DSH's sandbox on this system cannot give a CLI a home to write in. {UNCONFINED}",
        )
    return fitter(wrapper, grants)


def _bubblewrap(wrapper: Sequence[str], grants: Grants) -> list[str]:
    _, *argv, separator = wrapper
    for folder in grants.shared:
        if folder != grants.workspace:
            argv += ["--bind", str(folder), str(folder)]
    # An agent could rename a folder above ours and put its own in that place. A mount point
    # cannot be renamed.
    above = {parent for ours in (*grants.hidden, *grants.readable) for parent in ours.parents}
    for folder in sorted(above):
        if _within(folder.parent, grants.shared) and not _within(folder, grants.hidden):
            argv += ["--bind", str(folder), str(folder)]
    outermost = [folder for folder in grants.hidden if not _within(folder.parent, grants.hidden)]
    for folder in dict.fromkeys(outermost):
        argv += ["--tmpfs", str(folder)]
    for folder in grants.readable:
        argv += ["--ro-bind-try", str(folder), str(folder)]
    for folder in grants.writable:
        argv += ["--bind", str(folder), str(folder)]
    for folder in outermost:
        argv += ["--remount-ro", str(folder)]
    if os.geteuid() == 0:
        # Root would keep the power to undo these mounts. It needs only to ignore file owners.
        argv += ["--cap-drop", "ALL"]
        for capability in ("CAP_DAC_OVERRIDE", "CAP_CHOWN", "CAP_FOWNER"):
            argv += ["--cap-add", capability]
    return [_trusted(wrapper[0], grants), *argv, separator]


def _seatbelt(wrapper: Sequence[str], grants: Grants) -> list[str]:
    def rule(action: str, folders: Sequence[Path]) -> str:
        quoted = (str(path).replace("\\", "\\\\").replace('"', '\\"') for path in folders)
        subpaths = " ".join(f'(subpath "{path}")' for path in quoted)
        return f" ({action} {subpaths})" if folders else ""

    # A later rule wins.
    argv = [_trusted(wrapper[0], grants), *wrapper[1:]]
    argv[argv.index("-p") + 1] += (
        rule("allow file-write*", grants.shared)
        + rule("deny file-write* file-read-data", grants.hidden)
        + rule("deny file-write*", grants.readable)
        + rule("allow file-read-data", [*grants.readable, *grants.writable])
        + rule("allow file-write*", grants.writable)
    )
    return argv


FITTERS: dict[str, Callable[[Sequence[str], Grants], list[str]]] = {
    "bwrap": _bubblewrap,
    "sandbox-exec": _seatbelt,
}


def _trusted(program: str, grants: Grants) -> str:
    """The wrapper runs unconfined, so it must not come from where an agent can write."""
    exposed = (grants.workspace, *grants.shared)
    for entry in os.get_exec_path():
        folder = Path(entry).resolve()
        safe = not _within(folder, exposed) or _within(folder, grants.readable)
        if safe and (found := shutil.which(program, path=folder)):
            return found
    raise Refused("SANDBOX_UNAVAILABLE", f"No {program} outside the workspace. {UNCONFINED}")


def _within(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)

"""Deletes a folder in which an agent was free to do anything."""

import secrets
import stat
from pathlib import Path


def delete_tree(root: Path) -> None:
    """Follows no link, and is stopped by neither permissions nor depth.

    Each subfolder is first moved up to the root, so no path grows and nothing recurses.
    """
    if not _open_up(root):
        root.unlink(missing_ok=True)
        return
    pending = [root]
    while pending:
        folder = pending.pop()
        for entry in list(folder.iterdir()):
            if _open_up(entry):
                pending.append(entry.rename(root / secrets.token_hex(8)))
            else:
                entry.unlink()
        if folder != root:
            folder.rmdir()
    root.rmdir()


def _open_up(path: Path) -> bool:
    """If `path` is a real folder, and no link or junction, makes it ours to empty."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return False
    junction = getattr(status, "st_reparse_tag", 0)
    if junction or not stat.S_ISDIR(status.st_mode):
        return False
    if status.st_mode & 0o700 != 0o700:
        path.chmod(0o700)
    return True

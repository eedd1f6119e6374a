"""What git knows of a project.

Only the git program reads every format of repository. We are outside the sandbox, so each call
switches off what a repository's settings could make it run: hooks, filters, a monitor and fetches.
"""

import os
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...common.errors import AllyError, Invalid, Refused
from ...common.files import identity, read_file, real
from ...common.sandbox.git import GitFolders
from .ignoring import Rules, read_rules

GIT_SECONDS = 120
INERT = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", "--no-optional-locks")
# Git sets these for a hook, from which `ally check` may be run.
OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class Repository:
    """Its methods block. They raise UNREADABLE_REPOSITORY, unless they say otherwise."""

    def __init__(self, git: str | None, root: Path, folders: GitFolders) -> None:
        self.staged = 0
        """It changes with what the index holds, as `tracked` last saw that."""
        self._git = git
        self._root = root
        self._folders = folders
        self._prefix = "".join(f"{part}/" for part in root.relative_to(folders.top).parts)
        self._index: object = "unread"
        self._tracked: dict[str, frozenset[str]] = {}
        self._personal_rules = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
        with suppress(AllyError):
            named = self._ask("config", "--path", "core.excludesFile").rstrip("\n")
            self._personal_rules = folders.top / named

    @classmethod
    def around(cls, root: Path, git: str | None) -> Repository | None:
        if not (folders := GitFolders.around(root)):
            return None
        repository = cls(git, root, folders)
        with suppress(AllyError):
            # A repository that ignores the project, as one of dotfiles may, is not its own.
            if repository._prefix and repository._ask("check-ignore", "--", str(root)):
                return None
        return repository

    def tracked(self) -> dict[str, frozenset[str]]:
        """For each folder with anything tracked below it, the tracked names in it. Never raises."""
        if (index := identity(self._folders.own / "index")) != self._index:
            with suppress(AllyError):  # `uncommitted` says why.
                entries = self._paths("ls-files", "-sz")
                self._tracked = _by_folder([entry.partition("\t")[2] for entry in entries])
                self._index, self.staged = index, hash(tuple(entries))
        return self._tracked

    def uncommitted(self) -> set[str]:
        """What differs from HEAD, in submodules too."""
        filters = self._paths("config", "--list", "--name-only", "-z")
        emptied = [f"--config-env={it}=ALLY_EMPTY" for it in filters if it.startswith("filter.")]
        # Git would enter a submodule with that one's own filters.
        options = "--porcelain -z --no-renames --untracked-files=all --ignore-submodules=dirty"
        entries = self._paths(*emptied, "status", *options.split(), "--", ".")
        found = {entry[3:].removeprefix(self._prefix).rstrip("/") for entry in entries}
        for path, submodule in self._submodules():
            found.update(f"{path}/{inner}" for inner in submodule.uncommitted())
        return found

    def committed_since(self, base: str) -> set[str]:
        """What HEAD has changed since it left that revision."""
        try:
            fork = self._ask("merge-base", "--end-of-options", base, "HEAD").strip()
        except AllyError:
            raise Invalid(
                "BAD_BASE",
                f"git finds no commit that {base!r} and HEAD have in common. Check the name, and "
                "fetch it. A shallow clone needs `git fetch --unshallow`.",
            ) from None
        return set(self._paths("diff-tree", "-r", "-z", "--name-only", "--relative", fork, "HEAD"))

    def commit_before(self, instant_ms: int) -> str:
        """What HEAD was then, as far as the dates of its commits tell. Empty if there was none."""
        before = f"--before=@{instant_ms // 1000}"
        with suppress(AllyError):
            return self._ask("rev-list", "-1", "--first-parent", before, "HEAD").strip()
        return ""

    def blobs_in(self, commit: str) -> dict[str, bytes]:
        entries = (it.partition("\t") for it in self._paths("ls-tree", "-r", "-z", commit))
        return {path: bytes.fromhex(facts.split()[2]) for facts, _, path in entries}

    def last_commit_ns(self) -> int:
        """The end of the second in which HEAD was made."""
        with suppress(AllyError):
            return (int(self._ask("rev-list", "-1", "--timestamp", "HEAD").split()[0]) + 1) * 10**9
        return 0

    def head_moved_since(self, instant: int) -> bool:
        logs = (self._folders.own / name for name in ("HEAD", "logs/HEAD", "reftable/tables.list"))
        return any(it.exists() and it.stat().st_ctime_ns >= instant for it in logs)

    def other_checkouts(self) -> list[Path]:
        """The project's root in each of the repository's other linked worktrees. Never raises."""
        tops = []
        for pointer in sorted(self._folders.common.glob("worktrees/*/gitdir")):
            with suppress(OSError, ValueError):
                tops.append(real(pointer.parent / os.fsdecode(read_file(pointer, 4096)).strip()))
        others = (it.parent for it in tops if it.is_file() and it.parent != self._folders.top)
        return [root for top in others if (root := top / self._prefix).is_dir()]

    def outer_rules(self) -> Rules:
        """The ignore rules from outside the project, weakest first. Never raises."""
        top = self._folders.top
        files = [
            (top, real(self._personal_rules.expanduser())),
            (top, self._folders.common / "info/exclude"),
        ]
        above = [folder for folder in self._root.parents if folder.is_relative_to(top)]
        files += [(folder, folder / ".gitignore") for folder in reversed(above)]
        return tuple(read_rules(os.path.join(folder, ""), file) for folder, file in files)  # noqa: PTH118

    def _submodules(self) -> Iterator[tuple[str, Repository]]:
        if (self._folders.top / ".gitmodules").exists():
            for entry in self._paths("ls-files", "-sz"):
                folder = self._root / (path := entry.partition("\t")[2])
                if entry.startswith("160000 ") and real(folder) == folder:
                    found = GitFolders.around(folder)
                    if found and found.top == folder:
                        yield path, Repository(self._git, folder, found)

    def _paths(self, *arguments: str) -> list[str]:
        return self._ask(*arguments).split("\0")[:-1]

    def _ask(self, *arguments: str) -> str:
        variables = {name: value for name, value in os.environ.items() if name not in OF_A_HOOK}
        try:
            if not self._git:
                raise OSError("There is no git on PATH. Install it.")
            done = subprocess.run(
                [self._git, *INERT, "-C", self._root, *arguments],
                env={**variables, "GIT_ALLOW_PROTOCOL": "", "ALLY_EMPTY": ""},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=GIT_SECONDS,
            )
            if not done.returncode:
                return os.fsdecode(done.stdout)
            cause = " ".join(os.fsdecode(done.stderr).split())[:400]
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            cause = str(error)
        message = f"git cannot read the repository at {self._folders.top}: {cause}"
        raise Refused("UNREADABLE_REPOSITORY", message)


def _by_folder(paths: list[str]) -> dict[str, frozenset[str]]:
    names: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        while path:
            path, _, name = path.rpartition("/")
            known = path in names
            names[path].add(name)
            if known:
                break
    return {folder: frozenset(inside) for folder, inside in names.items()}

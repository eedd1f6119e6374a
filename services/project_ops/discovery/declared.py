"""A project whose ally.toml says what its checks are."""

import re
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from hashlib import sha256

from ..workspace.ignoring import spec_of
from ..workspace.tree import Snapshot
from .declaration import FILE, Check, Wrong, parse
from .manifests import Manifests
from .project import EVERYTHING, Project
from .tasks import DECLARED, SHELL, Diagnostic, Task, closure


class DeclaredProject(Project):
    @classmethod
    def read(
        cls, snapshot: Snapshot, checkout: str, declared_in: Snapshot
    ) -> DeclaredProject | None:
        """None if it declares nothing. With a wrong file it has no task, as nothing is guessed."""
        manifests, checks = Manifests(declared_in), {}
        try:
            checks = parse(manifests.text(FILE) or "")
        except Wrong as error:
            manifests.report(FILE, "invalid-declaration", str(error))
        if (declared_in.root / FILE).is_symlink():  # An agent's edit of its target would go unseen.
            manifests.report(FILE, "invalid-declaration", f"{FILE} is a link. Make it a file.")
        if not manifests.exists(FILE):
            for name in snapshot.folders[""].hashes:
                if name.lower() == FILE:
                    manifests.report(name, "invalid-declaration", f"Rename {name} to {FILE}.")
        for name, check in checks.items():
            if not (snapshot.root / check.folder).is_dir():
                message = f"{FILE}: `checks.{name}.folder` does not exist. Give one from the root."
                manifests.report(FILE, "invalid-declaration", message)
        problems = manifests.diagnostics
        return cls(snapshot, problems, checks, checkout) if checks or problems else None

    def __init__(
        self,
        snapshot: Snapshot,
        problems: list[Diagnostic],
        checks: dict[str, Check],
        checkout: str,
    ) -> None:
        self._checks = checks
        self._named = {name: _task(name, check, checkout) for name, check in checks.items()}
        super().__init__(snapshot, self._named.values(), problems)
        specs = {name: spec_of(_patterns(check.paths)) for name, check in checks.items()}
        self._matches = cache(lambda name, path: specs[name].match_file(path))
        self._digests: dict[str, str] = {}
        self.notes += (
            f"{FILE}: no file matches {pattern!r} in `checks.{name}.paths`. Is it misspelt?"
            for name, check in checks.items()
            for pattern in check.paths
            if pattern[:1] != "!"
            and not any(map(spec_of(_patterns([pattern])).match_file, self._paths))
        )

    def is_check(self, task: Task) -> bool:
        return True

    def affected_by(self, paths: Collection[str]) -> dict[str, str]:
        found = {id_: self.inputs_among(task, paths) for id_, task in self.tasks.items()}
        return {id_: inputs[0] for id_, inputs in found.items() if inputs}

    def inputs_among(self, task: Task, paths: Iterable[str]) -> list[str]:
        """Its own paths, and those of all that it needs."""
        names = closure([task.name], {name: it.needs for name, it in self._checks.items()})
        takes_all = not all(self._checks[name].paths for name in names)
        return sorted(
            path
            for path in set(paths)
            if takes_all
            or path in (EVERYTHING, FILE)
            or any(self._matches(name, path) for name in names)
        )

    def source_digest(self, task: Task) -> str:
        if not self._checks[task.name].paths:
            return self.snapshot.digest.hex()
        if task.name not in self._digests:
            files = [(it, self.snapshot.hash_of(it)) for it in self.inputs_among(task, self._paths)]
            self._digests[task.name] = sha256(ascii(files).encode()).hexdigest()
        return self._digests[task.name]

    def uses(self, task: Task) -> list[Task]:
        return [self._named[name] for name in self._checks[task.name].needs]

    def prerequisites(self, task: Task) -> list[Task]:
        return self.uses(task)

    def untested(self, paths: Collection[str], tests: Collection[Task]) -> list[str]:
        """None, as the project has said which files its tests depend on."""
        return []

    @cached_property
    def _paths(self) -> list[str]:
        return list(self.snapshot.paths())


def _patterns(paths: Iterable[str]) -> str:
    """In a .gitignore, `./src` would match nothing."""
    return "\n".join(
        re.sub(r"^(!?)\.(?:/|$)(.*)", lambda it: f"{it[1]}/{it[2] or '*'}", path) for path in paths
    )


def _task(name: str, check: Check, checkout: str) -> Task:
    return Task(
        source=DECLARED,
        workspace=check.folder,
        name=name,
        manifest=FILE,
        argv=(*SHELL, check.run.strip()),
        purpose=check.purpose,
        why=f"{FILE} declares it",
        variables={name: str(value) for name, value in check.env.items()},
        seconds=check.timeout,
        locks=frozenset([check.lock] if check.lock else ()),
        on_copy=check.copy,
        checkout=checkout,
    )

"""Scripts of package.json, with the workspaces of npm, pnpm, yarn and bun."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ...workspace.tree import join
from ..manifests import Manifests, link
from ..shell import Command, commands
from ..tasks import Declarations, Task

MANIFEST, PNPM_WORKSPACE = "package.json", "pnpm-workspace.yaml"
LOCKFILES = {
    "pnpm-lock.yaml": "pnpm",
    PNPM_WORKSPACE: "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
"""The first that is there decides. Beside another's, a lockfile of npm is usually a stray."""
SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml")

_CALL = re.compile(r"(?:(?:npm|pnpm|yarn)(?: run)?|bun run|node --run)(?: -s| --silent)? (\S+)")
_CALL_MANY = re.compile(r"(?:run-[sp]|npm-run-all2?) (.+)")
_PLACEHOLDER = re.compile(
    r"echo [^&;|]*\b(?:no tests?|todo)\b[^&;|]*(?:(?:&&|;) exit \d)?", re.IGNORECASE
)
_ALIAS = re.compile(r"(?:workspace|npm|file|link|portal):(@?[^@]+)")
_FAN_OUT = re.compile(
    r"(?:npm (?:run )?(\S+) (?:--workspaces|-ws)|pnpm (?:-r|--recursive) (?:run )?(\S+)"
    r"|(?:turbo|lerna)(?: run)? (\S+)|yarn workspaces (?:foreach (?:-\S+ )*)?run (\S+))"
    r"(?: --if-present)?"
)


class Workspaces(msgspec.Struct):
    packages: list[str] | None = None


class Package(msgspec.Struct, rename="camel"):
    name: str = ""
    package_manager: str = ""
    scripts: dict[str, Any] = {}
    workspaces: list[str] | Workspaces = []
    dependencies: dict[str, Any] = {}
    dev_dependencies: dict[str, Any] = {}
    optional_dependencies: dict[str, Any] = {}
    peer_dependencies: dict[str, Any] = {}

    @property
    def needed(self) -> dict[str, Any]:
        tools = self.dev_dependencies | self.optional_dependencies | self.peer_dependencies
        return tools | self.dependencies

    @property
    def patterns(self) -> list[str]:
        return (
            self.workspaces if isinstance(self.workspaces, list) else self.workspaces.packages or []
        )


def discover(manifests: Manifests) -> Declarations:
    pnpm = manifests.yaml(PNPM_WORKSPACE, Workspaces)
    members = manifests.members(PNPM_WORKSPACE, (pnpm and pnpm.packages) or (), MANIFEST)
    packages = _packages(manifests, ["", *members])
    others, apart = manifests.others(MANIFEST, packages)
    packages |= _packages(manifests, [it for it in others if it not in apart])
    apart -= packages.keys()
    separate = _packages(manifests, list(apart))
    apart, packages = separate.keys() - packages.keys(), packages | separate
    tasks, turbo = list[Task](), manifests.text("turbo.json") or ""
    for folder, package in packages.items():
        tasks += _scripts(folder, package, _manager(manifests, folder, packages), turbo)
    names = {folder: (it.name, list(_needed(folder, packages))) for folder, it in packages.items()}
    return Declarations(tasks, link(dict(names)), apart)


def called(core: str) -> list[str]:
    if many := _CALL_MANY.fullmatch(core):
        return [word for word in many[1].split() if not word.startswith("-")]
    found = _CALL.match(core)
    return [found[1]] if found else []


def _packages(manifests: Manifests, pending: list[str]) -> dict[str, Package]:
    """Those in these folders, and their workspaces."""
    packages = {}
    while pending:
        path = join(folder := pending.pop(), MANIFEST)
        if folder not in packages and manifests.exists(path):
            package = manifests.json(path, Package) or Package(manifests.name_in_broken(path))
            packages[folder] = package
            if package.patterns:
                pending += manifests.members(path, package.patterns, MANIFEST, folder)
    return dict(sorted(packages.items()))


def _needed(folder: str, packages: dict[str, Package]) -> Iterator[str]:
    for name, version in packages[folder].needed.items():
        yield name
        if alias := _ALIAS.match(str(version)):
            target = packages.get(posixpath.normpath(join(folder, alias[1])))
            yield target.name if target else alias[1]


def _scripts(folder: str, package: Package, manager: str, turbo: str) -> Iterator[Task]:
    scripts = {
        name: body
        for name, body in package.scripts.items()
        if isinstance(body, str) and name.strip() and not name.startswith(("-", "//"))
    }
    for name, body in scripts.items():
        # Yarn 2 and later run no hooks.
        hooks = [
            Command(f"npm run {hook}", certain=manager != "yarn")
            for hook in (f"pre{name}", f"post{name}")
            if hook in scripts
        ]
        is_placeholder = not body.strip() or _PLACEHOLDER.fullmatch(body.strip())
        yield Task(
            source="package",
            workspace=folder,
            name=name,
            manifest=join(folder, MANIFEST),
            argv=(manager, "run", name),
            commands=(*hooks, *commands(body, stops_at_failure=False)),
            manual="it is only a placeholder" if is_placeholder else "",
            package_name=package.name,
            fans_out=not (folder or hooks) and _fans_out(name, body, turbo),
        )


def _fans_out(name: str, body: str, turbo: str) -> bool:
    found = _FAN_OUT.fullmatch(body.strip())
    steps = re.findall(r'"([^"]*)"', " ".join(re.findall(r'"dependsOn"\s*:\s*\[([^]]*)', turbo)))
    has_more = any(step.lstrip("^") not in ("build", name) for step in steps)
    return bool(found and name in found.groups() and not has_more)


def _manager(manifests: Manifests, folder: str, packages: dict[str, Package]) -> str:
    """The package manager that the nearest folder indicates, from this one up to the root."""
    while True:
        named = packages[folder].package_manager.partition("@")[0] if folder in packages else ""
        found = (it for name, it in LOCKFILES.items() if manifests.exists(join(folder, name)))
        manager = named if named in LOCKFILES.values() else next(found, "")
        if manager or not folder:
            return manager or "npm"
        folder = folder.rpartition("/")[0]

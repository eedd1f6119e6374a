"""Scripts of package.json, with the workspaces of npm, pnpm, yarn and bun."""

import re
from typing import Any

import msgspec
import yaml

from ..manifests import Manifests
from ..tasks import Declarations, Recipe, Task, is_automatic, purpose_of
from ..tree import join

MANIFEST, PNPM_WORKSPACE = "package.json", "pnpm-workspace.yaml"
LOCKFILES = {
    "pnpm-lock.yaml": "pnpm",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml")
ROOT_FILES = (MANIFEST, PNPM_WORKSPACE, *LOCKFILES, *SETTINGS)

_CALL = re.compile(r"\b(?:npm|pnpm|yarn|bun)(?: run)? ([\w:.-]+)")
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
    def needed(self) -> list[str]:
        tools = (*self.dev_dependencies, *self.optional_dependencies, *self.peer_dependencies)
        return [*self.dependencies, *tools]


def discover(manifests: Manifests) -> Declarations:
    root = manifests.json(MANIFEST, Package)
    pnpm = manifests.parse(PNPM_WORKSPACE, Workspaces, _load_yaml, "YAML")
    if not (root or pnpm):
        return Declarations()
    root = root or Package()
    listed = root.workspaces if isinstance(root.workspaces, list) else root.workspaces.packages
    folders = manifests.members(MANIFEST, listed or (), MANIFEST)
    folders += manifests.members(PNPM_WORKSPACE, (pnpm and pnpm.packages) or (), MANIFEST)
    packages = {"": root}
    for folder in dict.fromkeys(folders):
        if package := manifests.json(join(folder, MANIFEST), Package):
            packages[folder] = package

    manifests.consulted.update(SETTINGS)
    has_scripts = any(package.scripts for package in packages.values())
    usual = _root_manager(manifests, root) if has_scripts else ""
    tasks = []
    for folder, package in packages.items():
        own = folder and package.package_manager
        tasks += _scripts(folder, package, _named(manifests, folder, package) if own else usual)
    needs = manifests.link({folder: (it.name, it.needed) for folder, it in packages.items()})
    return Declarations(tasks, needs)


def _scripts(folder: str, package: Package, manager: str) -> list[Task]:
    recipes = {
        name: Recipe(body, [f"pre{name}", f"post{name}", *_CALL.findall(body)])
        for name, body in package.scripts.items()
        if isinstance(body, str) and name.strip() and not name.startswith(("-", "//"))
    }
    return [
        Task(
            source="package",
            workspace=folder,
            name=name,
            manifest=join(folder, MANIFEST),
            argv=(manager, "run", name) if manager else (),
            purpose=purpose_of(name),
            automatic=is_automatic(name, recipes),
            package_name=package.name,
            fans_out=not folder and _fans_out(name, recipes),
        )
        for name in recipes
    ]


def _fans_out(name: str, recipes: dict[str, Recipe]) -> bool:
    found = _FAN_OUT.fullmatch(recipes[name].body.strip())
    hooked = f"pre{name}" in recipes or f"post{name}" in recipes
    return bool(found and name in found.groups() and not hooked)


def _root_manager(manifests: Manifests, root: Package) -> str:
    if root.package_manager:
        return _named(manifests, "", root)
    found = {manager for name, manager in LOCKFILES.items() if manifests.exists(name)}
    if len(found) == 1:
        return found.pop()
    remedy = f'Name one in {MANIFEST}, as in "packageManager": "npm@11.0.0".'
    if found:
        lockfiles = " and ".join(sorted(found))
        manifests.report("ambiguous-package-manager", f"There are {lockfiles} lockfiles. {remedy}")
    else:
        message = f"No lockfile shows the package manager. Install the packages. Or: {remedy}"
        manifests.report("package-manager-unavailable", message)
    return ""


def _named(manifests: Manifests, folder: str, package: Package) -> str:
    if (manager := package.package_manager.partition("@")[0]) in LOCKFILES.values():
        return manager
    message = f"packageManager in {join(folder, MANIFEST)} must be npm, pnpm, yarn or bun."
    manifests.report("unsupported-package-manager", message)
    return ""


def _load_yaml(text: str) -> Any:
    try:
        return yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise ValueError(error) from None

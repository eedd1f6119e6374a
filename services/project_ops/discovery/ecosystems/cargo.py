"""Cargo's crates and workspaces."""

import posixpath
from collections.abc import Iterator
from typing import Any

import msgspec

from ...workspace.tree import join
from ..manifests import Manifests
from ..tasks import Declarations, Task, closure

MANIFEST = "Cargo.toml"


class Dependency(msgspec.Struct):
    path: str = ""
    workspace: bool = False


class Dependencies(msgspec.Struct, rename="kebab"):
    dependencies: dict[str, str | Dependency] = {}
    dev_dependencies: dict[str, str | Dependency] = {}
    build_dependencies: dict[str, str | Dependency] = {}


class Workspace(Dependencies):
    members: list[str] = []
    exclude: list[str] = []
    lints: dict[str, Any] = {}


class Package(msgspec.Struct):
    name: str = ""


class Crate(Dependencies):
    package: Package | None = None
    workspace: Workspace = msgspec.field(default_factory=Workspace)
    target: dict[str, Dependencies] = {}
    lints: dict[str, Any] = {}


def discover(manifests: Manifests) -> Declarations:
    declared = Declarations()
    workspace = (manifests.toml(MANIFEST, Crate) or Crate()).workspace
    patterns = [*workspace.members, *(f"!{path}/**" for path in workspace.exclude)]
    members = manifests.members(MANIFEST, patterns, MANIFEST)
    others, declared.apart = manifests.others(MANIFEST, members)
    pending = ["", *members, *others]
    # Clippy is an optional part of Rust, so it is a check only where the project sets it up.
    clippy = "clippy" in workspace.lints or any(
        map(manifests.exists, ("clippy.toml", ".clippy.toml"))
    )
    while pending:
        folder = pending.pop()
        if folder in declared.needs or not manifests.exists(join(folder, MANIFEST)):
            continue
        crate = manifests.toml(join(folder, MANIFEST), Crate) or Crate()
        declared.needs[folder] = set(_needed_folders(folder, crate, workspace))
        pending += declared.needs[folder]
        commands = {"test": "test", "build": "build"}
        if clippy or "clippy" in crate.lints:
            commands["clippy"] = "lint"
        if package := crate.package:
            declared.tasks += [
                Task(
                    source="cargo",
                    workspace=folder,
                    name=name,
                    manifest=join(folder, MANIFEST),
                    argv=("cargo", name, f"--package={package.name}"),
                    purpose=purpose,
                    package_name=package.name,
                )
                for name, purpose in commands.items()
            ]
    # A crate that a member names by its path is a member.
    declared.apart -= closure(declared.needs.keys() - declared.apart, declared.needs)
    return declared


def _needed_folders(folder: str, crate: Crate, workspace: Workspace) -> Iterator[str]:
    for scope in (crate, *crate.target.values()):
        for table in (scope.dependencies, scope.dev_dependencies, scope.build_dependencies):
            for name, needed in table.items():
                inherited = isinstance(needed, Dependency) and needed.workspace
                found = workspace.dependencies.get(name) if inherited else needed
                if isinstance(found, Dependency) and found.path:
                    path = posixpath.normpath(join("" if inherited else folder, found.path))
                    yield "" if path == "." else path

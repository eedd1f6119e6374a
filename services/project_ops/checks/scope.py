"""Whose checks they are: those of one session, in the project around its folder."""

from dataclasses import dataclass
from pathlib import Path

from ally_protos.v1.host_pb2 import Workspace

from ..discovery.declaration import FILE
from ..discovery.ecosystems import MANIFESTS
from ..workspace.root import project_root


@dataclass(frozen=True)
class Scope:
    session: str
    workspace: Workspace
    root: Path

    @property
    def since_ns(self) -> int:
        return self.workspace.since_ms * 10**6


def root_around(folder: Path) -> Path:
    return project_root(folder.resolve(), FILE, MANIFESTS)

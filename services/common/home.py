"""The layout of ALLY_HOME."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path


def package_folder(name: str) -> Path:
    return Path(import_module(name).__path__[0])


@dataclass(frozen=True)
class Home:
    root: Path
    tools: Path
    """Managed programs. ALLY_TOOLS lets several homes share them."""
    dsh_home: Path | None = None
    """The user's own DSH home, if DSH_HOME names one."""

    @classmethod
    def locate(cls, variables: Mapping[str, str] = os.environ) -> Home:
        def named(variable: str) -> Path | None:
            return (
                Path(value).expanduser().resolve() if (value := variables.get(variable)) else None
            )

        if not (root := named("ALLY_HOME")):
            from platformdirs import user_data_path

            root = user_data_path("harness-ally", appauthor=False).resolve()
        return cls(root, named("ALLY_TOOLS") or (root / "tools").resolve(), named("DSH_HOME"))

    @property
    def settings(self) -> Path:
        return self.root / "settings.toml"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def runs(self) -> Path:
        """One folder for each running set of services."""
        return self.root / "run"

    @property
    def store(self) -> Path:
        return self.root / "state.sqlite"

    @property
    def seal_key(self) -> Path:
        return self.root / "seal.key"

    @property
    def lanes(self) -> Path:
        """One folder for each lane, named by its id."""
        return self.root / "lanes"

    @property
    def caches(self) -> Path:
        """Package managers' caches, in one folder for each project."""
        return self.root / "caches"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def open_turns(self) -> Path:
        """For each repository, a file for each turn that can write in it."""
        return self.root / "turns"

    @property
    def dsh_cache(self) -> Path:
        """Code that the embedded DSH has unpacked or compiled."""
        return self.root / "cache"

    @property
    def harnesses(self) -> Path:
        """The user's own harness descriptions."""
        return self.root / "harnesses"

    @property
    def versions(self) -> Path:
        """For each harness, the version that `ally install` last chose."""
        return self.root / "versions"

    @property
    def dsh(self) -> Path:
        return self.dsh_home or (self.root / "dsh").resolve()

    @property
    def tools_bin(self) -> Path:
        """Links to helpers that the machine lacked, such as bwrap and rg. It goes last on PATH."""
        return self.tools / "bin"

    @property
    def plugin_modules(self) -> Path:
        """The npm prefix of the plugin's dependencies. It exists only once it is complete."""
        manifest = (package_folder("ally_plugin") / "package.json").read_bytes()
        return self.tools / f"plugin-{zlib.crc32(manifest):08x}"

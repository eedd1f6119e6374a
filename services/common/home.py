"""The layout of ALLY_HOME."""

import os
import zlib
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

    @classmethod
    def locate(cls) -> "Home":
        if not (named := os.environ.get("ALLY_HOME")):
            from platformdirs import user_data_dir

            named = user_data_dir("harness-ally", appauthor=False)
        root = Path(named).expanduser().resolve()
        tools = Path(os.environ.get("ALLY_TOOLS") or root / "tools").expanduser().resolve()
        return cls(root, tools)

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
    def checks(self) -> Path:
        """Temporary files and caches of tasks, in one folder for each project."""
        return self.root / "checks"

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
        return Path(os.environ.get("DSH_HOME") or self.root / "dsh").expanduser().resolve()

    @property
    def tools_bin(self) -> Path:
        """Links to helpers that the machine lacked, such as bwrap and rg. It goes last on PATH."""
        return self.tools / "bin"

    @property
    def plugin_modules(self) -> Path:
        """The npm prefix of the plugin's dependencies. It exists only once it is complete."""
        manifest = (package_folder("ally_plugin") / "package.json").read_bytes()
        return self.tools / f"plugin-{zlib.crc32(manifest):08x}"

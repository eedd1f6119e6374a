"""Where package managers write in a sandbox: in a cache that all of a project's agents share.

The user's own caches stay read-only, since what is put there runs unconfined later.
"""

import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import known

CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "npm_config_cache": "npm",
    "PNPM_HOME": "pnpm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "COREPACK_HOME": "corepack",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "UV_TOOL_BIN_DIR": "uv-tools/.bin",
    "HATCH_DATA_DIR": "hatch",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": "go-build",
}
HATCH_SETTINGS = "hatch.toml"
THROUGH_TOX = [
    f"{table}.pass_env+=XDG_CACHE_HOME"
    for table in ("testenv", "env_run_base", "tool.tox.env_run_base")
]
"""tox would keep it from what it runs. Each kind of settings file names the table otherwise."""


@dataclass(frozen=True)
class ProjectCache:
    folder: Path
    user: Mapping[str, str]
    """The user's environment."""

    @property
    def writable(self) -> Path:
        return self.folder / "shared"

    def prepare(self) -> None:
        if shutil.which("pnpm", path=self.user.get("PATH", "")):
            with suppress(OSError):  # A mount needs its place to exist.
                self._users_store.mkdir(parents=True, exist_ok=True)
        for made in (self.writable, *self.stand_ins.values()):
            made.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(OSError):
            (self.writable / HATCH_SETTINGS).open("x").close()
        os.utime(self.folder)  # Eviction goes by this.

    def variables(self, *, with_stand_ins: bool) -> dict[str, str]:
        moved = {name: str(self.writable / folder) for name, folder in CACHES.items()}
        if with_stand_ins and self.stand_ins:
            del moved["PNPM_HOME"]
        moved["TOX_OVERRIDE"] = ";".join(
            filter(None, [self.user.get("TOX_OVERRIDE"), *THROUGH_TOX])
        )
        users = Path(known.user_folders(self.user)["XDG_CONFIG_HOME"], "hatch/config.toml")
        if not ("HATCH_CONFIG" in self.user or users.exists()):  # It fails if it cannot make one.
            moved["HATCH_CONFIG"] = str(self.writable / HATCH_SETTINGS)
        return moved

    def for_read_only(self) -> dict[str, str]:
        """For tools that keep a cache in the project, and fail if they cannot write it."""
        pytest = shlex.quote(f"cache_dir={self.writable / 'pytest'}")
        return {
            "PYTEST_ADDOPTS": f"{self.user.get('PYTEST_ADDOPTS', '')} -o {pytest}".lstrip(),
            "RUFF_CACHE_DIR": str(self.writable / "ruff"),
            "MYPY_CACHE_DIR": str(self.writable / "mypy"),
        }

    @property
    def stand_ins(self) -> dict[Path, Path]:
        """Ours, by the folder of the user's on which it is to be mounted.

        pnpm refuses a node_modules that was made from a store at another path.
        """
        store = self._users_store
        return {store.resolve(): self.folder / "pnpm-store"} if store.is_dir() else {}

    @property
    def _users_store(self) -> Path:
        folders = known.user_folders(self.user)
        return Path(folders.get("PNPM_HOME", f"{folders['XDG_DATA_HOME']}/pnpm"), "store")

    @property
    def links(self) -> dict[Path, Path]:
        """To what commands still need from the user's folders that `variables` replaces."""
        folders = known.user_folders(self.user)
        wanted = {
            "CARGO_HOME": ["config.toml", "config", "credentials.toml", "bin"],
            "XDG_CACHE_HOME": known.entries()["installed_in_cache"],
        }
        return {
            self.writable / CACHES[variable] / target.relative_to(folders[variable]): target
            for variable, names in wanted.items()
            for name in names
            for target in Path(folders[variable]).glob(name)
        }

"""`ally plugin install` and `ally plugin remove`, for a DSH home that the user already has.

We join its web profile as a bundle. DSH applies bundles beneath the user's own patch files, so
those are never touched and always win. The one edit is our name in the profile's package.json.
"""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from deepseek_harness_runtime import bundled_runtime_path

from ally_protos.v1.cli_manager_pb2 import PrepareHostRequest

from ...client import stack
from ...common.errors import Invalid, NotFound, Refused
from ...common.home import package_folder
from .. import inputs
from ..command import Terminal
from ..views.wording import harmless
from . import web
from .bundle_list import with_bundle, without_bundle

BUNDLE = "dsh-bundle-harness-ally"
DSH_SECONDS = 60


class DshHome:
    def __init__(self, named: str) -> None:
        self.root = inputs.path(named or os.environ.get("DSH_HOME", "").strip() or "~/.dsh")
        if not self.root.is_dir():
            remedy = "Run DSH once to create it, or name yours with --dsh-home or DSH_HOME."
            raise NotFound("NO_DSH_HOME", f"There is no DSH home at {self.root}. {remedy}")
        self.profile = self.root / "profiles" / "web"
        self.manifest = self.profile / "package.json"
        # Node finds it here from the profile, whose own node_modules belongs to pnpm.
        self.bundle = self.root / "node_modules" / BUNDLE
        self.created_profile = self.bundle / "created-profile.json"


async def install(terminal: Terminal, named: str) -> None:
    home, view = DshHome(named), terminal.view
    view.status("Installing")
    if not (dsh := shutil.which("dsh")):
        view.note("There is no dsh on PATH, so its version is checked only when it starts.")
        dsh = str(bundled_runtime_path())
    if (found := await asyncio.to_thread(_ask, dsh, home, "--version")) != _supported_dsh():
        raise Refused(
            "UNSUPPORTED_DSH",
            f"{dsh} is DSH {found}, and Ally supports only {_supported_dsh()}. "
            "Put that version first on PATH, or use `ally web`, which brings its own.",
        )
    async with stack.services(terminal.home) as services, services.cli_manager() as cli_manager:
        async for progress in cli_manager.PrepareHost(PrepareHostRequest()):
            view.note(progress.message)

    is_new = not home.profile.exists()
    if not home.manifest.exists():
        # DSH creates a profile when it first reads it.
        await asyncio.to_thread(_ask, dsh, home, "--profile", "web", "--dump-default-config")
    manifest = _edited(home.manifest, with_bundle)
    _write_bundle(home.bundle, [*web.repair_rows(), stack.plugin_row(terminal.home)])
    if is_new:
        home.created_profile.write_text(json.dumps(_contents(home.profile)))
    _replace(home.manifest, manifest)
    view.say(harmless(f"Ally is in {home.root}. Restart `dsh web`, and pick its preset."))


async def remove(terminal: Terminal, named: str) -> None:
    home, view = DshHome(named), terminal.view
    if home.manifest.exists():
        _replace(home.manifest, _edited(home.manifest, without_bundle))
        if _is_unused(home):
            _delete(home.profile)
    if not home.bundle.exists():
        view.say(harmless(f"Ally is not in {home.root}."))
        return
    _delete(home.bundle)
    for patch in (home.root / "cordis.patch.yml", home.profile / "cordis.patch.yml"):
        if patch.is_file() and b"harness-ally" in patch.read_bytes():
            view.note(f"Your {patch} still names harness-ally. Take that out by hand.")
    view.say(harmless(f"Ally is removed from {home.root}. Restart `dsh web` if it is running."))
    view.note(
        "DSH alone cannot go on with a conversation of the preset Harness Ally. "
        f"`DSH_HOME={shlex.quote(str(home.root))} ally web` can."
    )


def _supported_dsh() -> str:
    manifest = json.loads((package_folder("ally_plugin") / "package.json").read_bytes())
    return str(manifest["engines"]["dsh"])


def _ask(dsh: str, home: DshHome, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [str(Path(dsh).absolute()), *arguments],
            env={**os.environ, "DSH_HOME": str(home.root)},
            cwd=home.root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=DSH_SECONDS,
            check=True,
        )
    except OSError, subprocess.SubprocessError:
        command = " ".join([dsh, *arguments])
        message = f"`{command}` failed in {home.root}. Run it to see why, and mend that first."
        raise Refused("BROKEN_DSH", message) from None
    return done.stdout.decode(errors="replace").strip()


def _write_bundle(folder: Path, rows: list[stack.Row]) -> None:
    manifest = {
        "name": BUNDLE,
        "version": version("harness-ally"),
        "description": "Written by `ally plugin install`. `ally plugin remove` deletes it.",
        # A DSH that is upgraded later skips the bundle, and says why.
        "engines": {"dsh": _supported_dsh()},
        "dsh": {"bundle": {"patch": "./cordis.patch.json"}},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {"cordis.patch.json": rows, "package.json": manifest}.items():
        _replace(folder / name, json.dumps(content, indent=2).encode())


def _edited(manifest: Path, edit: Callable[[bytes, str], bytes]) -> bytes:
    try:
        return edit(manifest.read_bytes(), BUNDLE)
    except ValueError as error:
        message = f"{manifest} cannot be used: {error}. Mend it, then try again."
        raise Invalid("BAD_PROFILE", message) from None


def _replace(file: Path, content: bytes) -> None:
    """Whole or not at all. A link stays a link, and the file keeps its permissions."""
    file = file.resolve()
    if file.exists() and file.read_bytes() == content:
        return
    draft = file.with_name(f"{file.name}.{os.getpid()}.draft")
    try:
        draft.write_bytes(content)
        with suppress(FileNotFoundError):
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _is_unused(home: DshHome) -> bool:
    """Whether the web profile was created for us, and has not changed since."""
    record = home.created_profile
    return record.exists() and record.read_text() == json.dumps(_contents(home.profile))


def _contents(folder: Path) -> dict[str, str | None]:
    return {
        path.name: path.read_text(errors="replace") if path.is_file() else None
        for path in sorted(folder.iterdir())
    }


def _delete(folder: Path) -> None:
    """Its parent goes too, if that held nothing else."""
    shutil.rmtree(folder)
    with suppress(OSError):
        folder.parent.rmdir()

"""Fills a draft folder from npm or conda-forge, and explains a failure without quoting it."""

import asyncio
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ..common.errors import Refused
from .packages import PLATFORM, first_file
from .pieces import CondaPiece, NpmPiece, Piece

_NPM_FLAGS = (
    "--ignore-scripts",
    # The user's .npmrc supplies the registry and proxy, but must not change what we get.
    "--global=false",
    "--include=optional",
    "--install-strategy=hoisted",
    "--engine-strict=false",
    "--loglevel=error",
    "--color=false",
    "--no-audit",
    "--no-fund",
    "--no-package-lock",
    "--no-update-notifier",
    "--fetch-retry-mintimeout=500",
    "--fetch-retry-maxtimeout=2000",
)

_CAUSES = {
    "E404|ETARGET": "{source} has no such package or version. Check the harness's description",
    "E401|E403": "{source} refused access. Check the login in your .npmrc",
    "EBADPLATFORM": f"{{source}} has no build for this machine ({PLATFORM}). Put one on PATH",
    "ENOSPC|EDQUOT": "the disk is full. Free some space",
    "EACCES|EPERM|EROFS": "the tools folder cannot be written. Check its permissions",
    ".*(CERT|SIGNATURE).*": "the certificate of {source} is not trusted. Set NODE_EXTRA_CA_CERTS",
    ".*": "the download from {source} failed. Check the network and any proxy",
}


async def from_conda(piece: CondaPiece, draft: Path, final: Path, cache: Path) -> None:
    fetcher = [sys.executable, "-I", "-m", f"{__package__}.conda"]
    await _fill(piece, draft, [*fetcher, piece.spec, draft, final, cache], "conda-forge")


async def from_npm(piece: NpmPiece, draft: Path, npm: Sequence[str], cache: Path) -> None:
    (draft / "package.json").write_text(piece.manifest, encoding="utf-8")
    argv = [*npm, "install", f"--prefix={draft}", f"--cache={cache}", *_NPM_FLAGS]
    await _fill(piece, draft, argv, "the npm registry")


async def latest_version(piece: NpmPiece, package: str, npm: Sequence[str]) -> str:
    with TemporaryDirectory() as scratch:
        argv = [*npm, "view", package, "version", f"--cache={scratch}", *_NPM_FLAGS]
        return await _run(piece, Path(scratch), argv, "the npm registry")


async def _fill(piece: Piece, draft: Path, argv: Sequence[str | Path], source: str) -> None:
    await _run(piece, draft, argv, source)
    # npm succeeds even when an optional platform package could not be fetched.
    if not first_file(draft, piece.pattern):
        remedy = "Check the network, and `program.path` in the harness's description"
        raise _failed(piece, f"from {source}: it came without {piece.pattern}. {remedy}")


async def _run(piece: Piece, cwd: Path, argv: Sequence[str | Path], source: str) -> str:
    child = await asyncio.create_subprocess_exec(
        *argv, cwd=cwd, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
    )
    try:
        output, complaints = await child.communicate()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()

    if child.returncode:
        found = re.search(rb"(?:error|ERR!) code (\w+)", complaints)
        code = found[1].decode() if found else f"exit {child.returncode}"
        cause = next(text for codes, text in _CAUSES.items() if re.fullmatch(codes, code))
        raise _failed(piece, f"({code}): {cause.format(source=source)}")
    return output.decode(errors="replace").strip()


def _failed(piece: Piece, reason: str) -> Refused:
    return Refused("INSTALL_FAILED", f"Could not install {piece.title} {reason}, then try again.")

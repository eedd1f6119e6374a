"""`python -m ally.cli_manager.conda SPEC DRAFT FINAL CACHE` unpacks a conda-forge package.

It is a process of its own because rattler's native threads cannot be stopped any other way.
"""

import asyncio
import sys
from pathlib import Path

import rattler
from rattler.exceptions import SolverError


async def fetch(spec: str, draft: Path, final: Path, cache: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        draft,
        alternative_target_prefix=final,
        cache_dir=cache / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )


def code_of(error: Exception) -> str:
    """In npm's terms, so that one table explains both. The text may hold a proxy's password."""
    if isinstance(error, SolverError):
        return "EBADPLATFORM"
    return "ENOSPC" if "No space left" in str(error) else type(error).__name__


if __name__ == "__main__":
    try:
        asyncio.run(fetch(sys.argv[1], *map(Path, sys.argv[2:])))
    except Exception as error:
        sys.exit(f"error code {code_of(error)}")

"""Sets up the checkout's private environment when it is missing or stale, then runs a tool in it.

Usage: bootstrap.py [--dev] TOOL [ARGS]. It needs only the standard library.
"""

import os
import sys
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / "bin"


def recipe() -> str:
    """Changes whenever the environment has to be rebuilt."""
    sources = [ROOT / "pyproject.toml", *sorted(ROOT.glob("protos/*/*/*.proto"))]
    return f"{ROOT} {zlib.crc32(b''.join(source.read_bytes() for source in sources))}"


def is_current(stamp: Path) -> bool:
    return stamp.exists() and stamp.read_text() == recipe()


def set_up(stamp: Path, dev: bool) -> None:
    import fcntl
    import subprocess

    with (ROOT / ".venv.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_current(stamp):
            return
        print(f"Setting up Harness Ally in {VENV} (about a minute)…", file=sys.stderr)
        python = str(BIN / "python")
        steps = [
            [sys.executable, "-I", "-m", "venv", str(VENV)],
            [python, "-I", "-m", "pip", "install", "--quiet", "-e", ".[dev]" if dev else "."],
            [python, "-I", "-m", "compileall", "-q", "services", "protos"],
        ]
        for step in steps:
            done = subprocess.run(step, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True)
            if done.returncode:
                sys.stderr.buffer.write(done.stdout + done.stderr)
                sys.exit(
                    "Set-up failed; the cause is above. It needs Python's venv module and access "
                    "to a package index. Run the command again once that is mended."
                )
        for name in {stamp.name, "user.stamp"}:
            (VENV / name).write_text(recipe())


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file runs on whatever Python is there
        sys.exit("Harness Ally needs Python 3.11 or newer. Name one with PYTHON=/path/to/python3.")
    dev = sys.argv[1] == "--dev"
    tool, *args = sys.argv[2 if dev else 1 :]
    stamp = VENV / ("dev.stamp" if dev else "user.stamp")
    try:
        if not is_current(stamp):
            set_up(stamp, dev)
    except KeyboardInterrupt:
        sys.exit(130)
    os.execv(BIN / tool, [str(BIN / tool), *args])


if __name__ == "__main__":
    main()

"""Tests run everything in scratch homes, from an environment built from empty."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".cache" / "tools"
"""Managed installs, shared by all tests and kept between runs."""

API_KEY = "sk-made-up-provider-key-0123456789"
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")


def scratch_environment(folder, **extra):
    """PATH holds links to basic tools only, so no coding CLI of this machine can be found."""
    user, path = folder / "user", folder / "path"
    user.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.mkdir()
        for name in BASIC_TOOLS:
            found = (Path(place, name) for place in ("/usr/bin", "/bin"))
            if tool := next(filter(Path.exists, found), None):
                (path / name).symlink_to(tool)
    return {
        "PATH": str(path),
        "HOME": str(user),
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "ALLY_HOME": str(folder / "ally"),
        "ALLY_TOOLS": str(TOOLS),
        "DSH_TELEMETRY_DISABLED": "1",
        # Installs need the certificates of whatever serves this machine's packages.
        **{name: os.environ[name] for name in CERTIFICATES if name in os.environ},
        **extra,
    }


BASIC_TOOLS = """
    awk basename bash cat chmod cp cut date dirname env find git grep head id ln ls make mkdir
    mktemp mv nohup printenv ps readlink rm sed seq setsid sh sleep sort stat tail tar tee touch tr
    true umount uname wc which xargs
""".split()  # noqa: SIM905

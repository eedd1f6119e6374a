"""The versions that the user has chosen in place of the tested ones. Each is a file of its own."""

import re
from contextlib import suppress

from msgspec.structs import replace

from ..common.errors import Invalid
from ..common.home import Home
from .description import RELEASE, Description
from .packages import release


def chosen(home: Home, harness: str, description: Description) -> Description:
    """A choice lapses once Ally has been tested with something newer."""
    with suppress(OSError):
        version = (home.versions / harness).read_text()
        if release(version) > release(description.program.tested):
            return at_version(description, version)
    return description


def at_version(description: Description, version: str) -> Description:
    if not re.fullmatch(RELEASE, version):  # It becomes part of a folder's name.
        raise Invalid("BAD_VERSION", f"{version!r} is not a version. Give one such as 1.2.3.")
    return replace(
        description, program=replace(description.program, tested=version, minimum=version)
    )


def choose(home: Home, harness: str, version: str) -> None:
    home.versions.mkdir(exist_ok=True)
    (draft := home.versions / f".{harness}").write_text(version)
    draft.replace(home.versions / harness)

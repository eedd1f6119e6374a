"""What ACP has no field for, and an agent's description therefore says in its file `acp.toml`."""

from dataclasses import replace
from pathlib import PurePath

import msgspec

from ...common.errors import Invalid
from .base import Setup

FILE = "acp.toml"


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    links: dict[str, str] = {}
    """For an agent that reads only its home: a name there, and the file of `config` it shows."""
    env_if_trusted: dict[str, str] = {}
    env_unless_trusted: dict[str, str] = {}
    answers_have_ids: bool = False
    """Text with no `messageId` is the agent's own status, not the model's answer."""

    @classmethod
    def of(cls, setup: Setup) -> "Profile":
        try:
            return msgspec.toml.decode(setup.launch.files.get(FILE, ""), type=cls)
        except msgspec.DecodeError as error:
            raise Invalid(
                "BAD_HARNESS",
                f"{FILE} in the description of {setup.harness.id}: {error}. See docs/clis.md.",
            ) from None

    def apply(self, setup: Setup) -> Setup:
        extra = self.env_if_trusted if setup.trusted else self.env_unless_trusted
        return replace(setup, env={**setup.env, **extra})

    def link(self, setup: Setup) -> None:
        """Only at the top of the home, where no step follows a link that the agent planted."""
        for name, target in self.links.items():
            link = setup.home / PurePath(name).name
            link.unlink(missing_ok=True)
            link.symlink_to(setup.config / target)

"""The checks that are proposed so far, and their text as an ally.toml."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import msgspec
import tomli_w

from ..discovery.catalogue import Effects
from ..discovery.declaration import Check

HEADER = """\
# The checks that Ally runs before it calls work verified. `ally check --init` wrote this file:
# read it, change what is wrong, and commit it. `ally check --list` shows what would run."""


@dataclass(eq=False)
class Proposed:
    name: str
    check: Check
    origin: str
    effects: Effects
    needs: list[Proposed] = field(default_factory=list)

    def covers(self, other: Proposed) -> bool:
        ours, theirs = self.check, other.check
        if theirs.purpose == "test" and ours.purpose != "test":
            return False
        same = (ours.run, ours.folder) == (theirs.run, theirs.folder)
        # The first task that it calls is the command itself, if it has proved that one.
        itself = {task.id for task in other.effects.called[:1]} & other.effects.proves
        runs_it = same or bool(itself & self.effects.proves) or self.effects.covers(other.effects)
        return runs_it and ours.env == theirs.env and ours.paths in ((), theirs.paths)


@dataclass
class Draft:
    proposed: list[Proposed] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    installs: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    """Checks of the manifests that the CI does not run."""

    @property
    def purposes(self) -> set[str]:
        return {it.check.purpose for it in self.proposed}

    @property
    def kinds(self) -> set[str]:
        """Of all the programs that they run."""
        return {kind for it in self.proposed for kind in it.effects.kinds} | self.purposes

    def covering(self, new: Proposed) -> Iterator[Proposed]:
        return (it for it in self.proposed if it.covers(new))

    def add(self, new: Proposed) -> Proposed:
        """Returns the check that stands for it: itself, or one that runs it already."""
        if earlier := next(self.covering(new), None):
            return earlier
        needed = {other for it in (*self.proposed, new) for other in it.needs}
        self.proposed = [it for it in self.proposed if it in needed or not new.covers(it)]
        base = re.sub(r"[^a-z0-9]+", "-", new.name.lower()).strip("-") or new.check.purpose
        taken = {it.name for it in self.proposed}
        names = (base if number == 1 else f"{base}-{number}" for number in count(1))
        new.name = next(name for name in names if name not in taken)
        self.proposed.append(new)
        return new

    def text(self) -> str:
        parts = [HEADER, _comment("The CI installs these first. Ally does not:", self.installs)]
        writers = [it.check for it in self.proposed if it.check.purpose in ("test", "build")]
        for it in self.proposed:
            it.check.needs = tuple(dict.fromkeys(other.name for other in it.needs))
            # The CI ran them in turn or on separate machines, and they may share ports or files.
            if (
                it.check in writers
                and sum(other.folder == it.check.folder for other in writers) > 1
            ):
                it.check.lock = f"{it.check.folder}/tests".lstrip("/")
            lines = (_line(key, value) for key, value in msgspec.to_builtins(it.check).items())
            parts.append("\n".join([_comment(f"From {it.origin}"), f"[checks.{it.name}]", *lines]))
        parts.append(_comment("Left out, so Ally may pass what these would fail:", self.left_out))
        parts.append(_comment("The manifests also have these, but the CI does not:", self.unused))
        return "\n\n".join(filter(None, parts)) + "\n"


def _line(key: str, value: object) -> str:
    """On one line, which tomli_w does not offer for a list or a table."""

    def scalar(item: object) -> str:
        return tomli_w.dumps({"": item}).partition(" = ")[2].rstrip()

    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(f'{name} = {scalar(it)}' for name, it in value.items())} }}"
    if isinstance(value, tuple | list):
        return f"{key} = [{', '.join(map(scalar, value))}]"
    return f"{key} = {scalar(value)}"


def _comment(title: str, items: list[str] | None = None) -> str:
    lines = [title, *(f"  {item}" for item in dict.fromkeys(items or ()))]
    plain = (re.sub(r"[\x00-\x1f\x7f]", " ", line) for line in lines)
    return "" if items == [] else "\n".join(f"# {line}" for line in plain)

"""Reads a project's manifests for an ecosystem. What is wrong with one becomes a diagnostic."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import msgspec
import tomli
import yaml
from wcmatch import glob

from ...common.files import read_file, real
from ..workspace.tree import Snapshot
from .tasks import Diagnostic

MAX_BYTES = 4 * 2**20
MAX_PATTERNS = 1000


SAMPLES = re.compile(
    r"(?:^|/)(?:[._][^/]*|tests?|testdata|(?:\w+[-_])?(?:fixtures?|examples?|samples?|templates?)"
    r"|vendor|third[-_]party|node_modules)(?:/|$)"
)


class Manifests:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.diagnostics: list[Diagnostic] = []
        self._texts: dict[str, str | None] = {}

    def report(self, path: str, code: str, message: str) -> None:
        if (found := Diagnostic(path, code, message)) not in self.diagnostics:
            self.diagnostics.append(found)

    def exists(self, path: str) -> bool:
        return self.snapshot.hash_of(path) is not None

    def text(self, path: str) -> str | None:
        """With plain line ends. None if it is missing or cannot be used."""
        if path not in self._texts:
            self._texts[path] = self._read(path) if self.exists(path) else None
        return self._texts[path]

    def _read(self, path: str) -> str | None:
        target = real(named := self.snapshot.root / path)
        # An agent could link a manifest to a credential, and read parts of that in our answers.
        is_alike = target.name == named.name or target.suffix == ".mk"
        if is_alike or target.is_relative_to(self.snapshot.root):
            with suppress(OSError):
                if len(data := read_file(target, MAX_BYTES + 1)) <= MAX_BYTES:
                    return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", errors="replace"))
                message = f"{path} is over {MAX_BYTES >> 20} MiB. Split it."
                self.report(path, "manifest-too-large", message)
                return None
        message = f"{path} must be a readable file, or a link to one in the project or of its name."
        self.report(path, "manifest-read-failed", message)
        return None

    def json[T](self, path: str, shape: type[T]) -> T | None:
        return self._parse(path, shape, msgspec.json.decode, "JSON")

    def toml[T](self, path: str, shape: type[T]) -> T | None:
        return self._parse(path, shape, tomli.loads, "TOML")

    def yaml[T](self, path: str, shape: type[T]) -> T | None:
        return self._parse(path, shape, load_yaml, "YAML")

    def _parse[T](
        self, path: str, shape: type[T], load: Callable[[str], Any], form: str
    ) -> T | None:
        if (text := self.text(path)) is None:
            return None
        try:
            return tolerantly(load(text), shape)
        except msgspec.ValidationError as error:
            problem = f"{path}: {str(error).replace('`$.', '`')}. Mend it."
        except (ValueError, msgspec.DecodeError, yaml.YAMLError, RecursionError) as error:
            place = re.search(r"(?:line|byte) \d+", str(error))
            problem = f"{path} is not valid {form}{f' at {place[0]}' if place else ''}. Mend it."
        self.report(
            path, "invalid-manifest", ("\0" in text and f"Save {path} as UTF-8.") or problem
        )
        return None

    def members(
        self, declared_in: str, patterns: Iterable[str], manifest: str, base: str = ""
    ) -> list[str]:
        """The folders below `base` that have such a manifest and match. `!` excludes."""
        globs = []
        for pattern in patterns:
            sign = "!" * pattern.startswith("!")
            path = PurePosixPath(base, pattern.removeprefix("!").replace("\\", "/"))
            globs.append(f"{sign}{path}")
            if path.name == "**":  # `a/**` matches `a` itself too.
                globs.append(f"{sign}{path.parent}")
        flags = glob.GLOBSTAR | glob.BRACE | glob.NEGATE | glob.EXTGLOB
        candidates = sorted(filter(None, self.snapshot.folders_with(manifest)))
        try:
            return glob.globfilter(candidates, globs, flags=flags, limit=MAX_PATTERNS)
        except Exception:  # The library does not export its error for too many patterns.
            message = f"{declared_in} has over {MAX_PATTERNS} workspace patterns. Use wildcards."
            self.report(declared_in, "workspace-pattern-limit", message)
            return []

    def others(self, manifest: str, known: Collection[str]) -> tuple[list[str], set[str]]:
        """The projects that are not `known`, less samples, and which of them stand apart.

        Those such as `frontend` and `backend` do not, where the root has no such manifest.
        """
        folders = self.snapshot.folders_with(manifest)
        found = sorted(it for it in folders if it and it not in known and not SAMPLES.search(it))
        return found, {it for it in found if "/" in it or self.exists(manifest)}

    def name_in_broken(self, path: str) -> str:
        """Others name a package whose manifest cannot be parsed, and so still depend on it."""
        named = re.search(r"""\bname"?\s*[:=]\s*["']([^"'\n]+)""", self.text(path) or "")
        return named[1] if named else PurePosixPath(path).parent.name


def link(packages: dict[str, tuple[str, Iterable[str]]]) -> dict[str, set[str]]:
    """Maps each folder to those that it depends on, given its package name and dependencies."""
    folders = defaultdict(list)
    for folder, (name, _) in packages.items():
        folders[name].append(folder)
    return {
        folder: {it for name in needed for it in folders.get(name, ())} - {folder}
        for folder, (_, needed) in packages.items()
    }


def tolerantly[T](value: Any, shape: type[T]) -> T:
    """Package managers pass over a field of the wrong type, so one with a default is dropped."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, shape)
    if isinstance(value, dict) and issubclass(shape, msgspec.Struct):
        kept = {}
        for it in msgspec.structs.fields(shape):
            with suppress(KeyError, msgspec.ValidationError):
                convert = tolerantly if isinstance(it.type, type) else msgspec.convert
                kept[it.encode_name] = convert(value[it.encode_name], it.type)
        value = kept
    return msgspec.convert(value, shape)


def load_yaml(text: str) -> Any:
    """Every scalar stays text, so that `3.10` is no number and the key `on` no boolean."""
    return yaml.load(text, yaml.BaseLoader) or {}

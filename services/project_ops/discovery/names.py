"""What the name of a task says about it."""

import re

GENERAL = "check"
"""A name such as `check` or `verify`, which does not say what kind of check it is."""

_SIGNS = {
    "typecheck": {"typecheck", "types", "type", "typing", "typings", "mypy", "pyright", "tsc"},
    "lint": {"lint", "eslint", "stylelint", "style", "spelling", "clippy", "vet", "flake8", "ruff"},
    "format": {"format", "fmt", "prettier"},
    "test": {"test", "tests", "unit", "unittest", "spec", "pytest", "coverage", "cov", "e2e"},
    GENERAL: {"check", "checks", "verify", "validate"},
    "build": {"build", "compile", "bundle", "package", "docs"},
}
_OUTWARD = {"deploy", "publish", "release", "upload", "push"}
_DESTRUCTIVE = _OUTWARD | {
    *("drop", "reset", "seed", "migrate", "clean", "generate", "update", "fix", "write"),
    *("staged", "watch", "install", "wipe", "setup", "teardown", "prepare", "init", "env"),
}
_KINDS = "lint|eslint|format|fmt|prettier|types?|typecheck"
_KNOWN = re.compile(
    rf"tests?|unit|spec|check|verify|lint|eslint|typecheck|mypy|test:unit|unit:tests?|build|compile"
    rf"|(?:test|check|lint):(?:{_KINDS})|(?:{_KINDS}|style):check|lint:(?:js|ts|css|md|py)"
)


def purpose_of(name: str) -> str:
    """What the words of the name suggest: a purpose, GENERAL or "other"."""
    words = set(_words(name))
    if words & _SIGNS["format"] and not words & {"check", "test", "lint"}:
        return "other"  # It would do the formatting.
    return next((purpose for purpose, signs in _SIGNS.items() if signs & words), "other")


def is_known(name: str) -> bool:
    """Whether the whole name is that of a usual check or build."""
    return bool(_KNOWN.fullmatch(":".join(_words(name))))


def is_destructive(name: str) -> bool:
    return not _DESTRUCTIVE.isdisjoint(_words(name))


def reaches_out(name: str) -> bool:
    return not _OUTWARD.isdisjoint(_words(name))


def _words(name: str) -> list[str]:
    return re.split(r"[:._/,-]+", name.lower())

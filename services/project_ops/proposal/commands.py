"""Turns a command of a CI into one that suits a developer's working tree."""

import re
from collections.abc import Collection

from ..discovery import names
from ..discovery.ci.expressions import UNKNOWN
from ..discovery.shell import Command

_ENVIRONMENTS = re.compile(r"(?:tox|nox)\b.* (?:-[efms]|--session)[ =](\S+)")
_INTERPRETER = re.compile(r"(?<![\w.])(?:(?:pypy|py)?-?3[\d.]*t?|(?:py)?\0)(?![\w.])")
_CHECK_OPTIONS = {
    r"prettier|oxfmt|black|ruff format|cargo fmt": "--check",
    r"isort": "--check-only",
}


def localised(text: str, variables: Collection[str]) -> str:
    core = Command(text).core
    if re.match(r"tox\b", core):
        # Here there is one interpreter, and no wheel or environment from an earlier step.
        text = re.sub(r" (?:--installpkg \S+|--skip-pkg-install|--$)", "", text)
        head, option, environments = text.partition(" -e ")
        if option:
            chosen, _, rest = environments.partition(" ")
            return f"{head} -e {_INTERPRETER.sub('py', chosen.strip('"'))} {rest}".strip()
        return text if _ENVIRONMENTS.match(core) or "TOXENV" in variables else f"{text} -e py"
    if core.startswith("ruff check") and "fix" not in core:
        return f"{text} --no-fix"  # Its settings may say otherwise.
    return text


def without_rewriting(formatter: Command) -> str:
    """The same formatter's command that only checks, if there is one."""
    for tool, option in _CHECK_OPTIONS.items():
        if re.match(rf"(?:{tool})(?!\S)", formatter.core):
            return re.sub(r" (?:--write|-w)(?!\S)", "", formatter.text) + f" {option}"
    return ""


def name_in(core: str) -> str:
    """The name of the environment or script that a command runs, if it runs one."""
    if core.startswith(("tox", "nox")):
        chosen = found[1] if (found := _ENVIRONMENTS.match(core)) else "py"
        return re.sub(r"^py$", "test", chosen.removeprefix("py-"))
    script = re.match(
        r"(?:(?:npm|pnpm|yarn|bun)(?: (?:-[rw]|--recursive|--filter[ =]\S+))*(?: run)?"
        r"|make(?: -C \S+)?|just|task|rake|(?:turbo|nx|lerna)(?: run)?|hatch run(?: [+-]\S+)*|poe)"
        r" (\w\S*)"
        r"|(?:(?:python[\d.]*|node) )?\S*/([\w-]+)(?:\.\w+)?(?!\S)",
        core,
    )
    return script[1] or script[2] if script else ""


def only_ci_knows(text: str, variables: dict[str, str]) -> bool:
    used = set(re.findall(r"\$\{?(\w+)", text))
    return UNKNOWN in text or bool(used - {"HOME", "PATH", "PWD", *variables})


def may_run_fixers(core: str) -> bool:
    """What an environment of tox or nox runs is not read, and those for style often rewrite."""
    purpose = names.purpose_of(name_in(core))
    return core.startswith(("tox", "nox")) and purpose not in ("test", "typecheck", "build")

"""Takes the checks from a CI's commands. Only those that are known to be checks are taken."""

import re
from collections.abc import Sequence
from itertools import groupby

from ...common.credentials import is_credential
from ..discovery.catalogue import Effects
from ..discovery.ci.expressions import UNKNOWN
from ..discovery.ci.workflows import CiStep
from ..discovery.declaration import Check
from ..discovery.discovered import DiscoveredProject
from ..discovery.ecosystems import make
from ..discovery.manifests import SAMPLES
from ..discovery.programs import REPORT, REWRITES, kind_of
from ..discovery.shell import Command
from .commands import localised, may_run_fixers, name_in, only_ci_knows, without_rewriting
from .draft import Draft, Proposed

_CI_ONLY = re.compile(r"CI|.*COLOR.*|GITHUB_.*|UV_PYTHON.*|PYTHONUNBUFFERED")
_SUBCOMMANDS = {"test", "fmt", "format", "build", "doc", "check", "vet", "clippy"}
_FOR_RELEASE = re.compile(
    r"build|sphinx-build|(?:mkdocs|flit|uv|poetry|hatch|cargo|go) (?:build|doc)"
)
"""Builds whose output no later check reads."""
_SHOWS_CHANGES = re.compile(r"git diff\b.* --(?:exit-code|quiet)")
_HOUSEKEEPING = re.compile(
    r"(?:tox\b.* --notest|git diff\b.* --(?:exit-code|quiet)|rm|mkdir|cp|mv|tar|cat|ls|curl|source"
    r"|git config|gh|rustup|jq|(?:npm|pnpm|poetry) (?:config|link|env)|uv python|venv)(?!\S)"
)


class _LeftOut(Exception):
    """With the reason."""


def take_from_ci(draft: Draft, project: DiscoveredProject, lines: Sequence[CiStep]) -> None:
    for _, job in groupby(lines, key=lambda line: line.job):
        _take_job(draft, project, [part for line in job for part in _by_target(line)])


def _take_job(draft: Draft, project: DiscoveredProject, lines: list[CiStep]) -> None:
    builds: list[Proposed] = []
    tests: list[Proposed] = []
    for line, following in zip(lines, [*lines[1:], None], strict=True):
        core = Command(line.script).core
        shown = line.script.replace(UNKNOWN, "…")[:160] + (line.folder and f" (in {line.folder})")
        effects = project.catalogue.follow(line.folder, [Command(line.script)])
        if kind_of(core) == "install" or effects.kinds - {"idle"} == {"install"}:
            draft.installs += [] if line.obstacle else [shown]
            continue
        if _HOUSEKEEPING.match(core):
            continue
        try:
            is_compared = bool(following and _SHOWS_CHANGES.match(following.script))
            new = _proposed(project, line, effects, is_compared=is_compared)
            reads_coverage = REPORT in effects.kinds and new.check.purpose != "test"
            if not tests and (reads_coverage or (line.has_artifacts and "cov" in new.name)):
                raise _LeftOut("it reads the coverage of other jobs")
        except _LeftOut as reason:
            draft.left_out.append(f"{shown} ({line.job}): {reason}")
            continue
        if new.check.run == f"{line.script} -e py":
            draft.left_out.append(f"{shown} ({line.job}): of its environments, only `py` is taken")
        new.origin += ". It installs packages as it runs" * ("install" in effects.kinds)
        new.needs = tests[:] if reads_coverage else [] if new.check.copy else builds[:]
        taken = draft.add(new)
        if new.check.purpose == "test":
            tests.append(taken)
        elif new.check.purpose == "build" and not any(
            _FOR_RELEASE.match(it.core) for it in effects.programs
        ):
            builds.append(taken)


def _proposed(
    project: DiscoveredProject, line: CiStep, effects: Effects, *, is_compared: bool
) -> Proposed:
    """`is_compared` says that the CI fails if the command has changed any file."""
    run = localised(line.script, given := dict(line.variables))
    core = Command(run).core
    name = name_in(core) if effects.called or kind_of(core) == "other" else ""
    if core.startswith("tox") and "TOXENV" in given:
        name = name_in(core := localised(f"tox -e {given['TOXENV']}", ()))
    env: dict[str, str | int] = {
        key: value
        for key, value in line.variables
        if value
        and key.isidentifier()
        and not (_CI_ONLY.fullmatch(key) or is_credential(key, value))
    }
    check = Check(run, effects.purpose(name), line.folder, _patterns(line.paths), env=env)
    if line.obstacle:
        raise _LeftOut(line.obstacle)
    if only_ci_knows(run + line.folder, given):
        raise _LeftOut("it needs a value that only the CI has")
    if line.has_artifacts and check.purpose == "build" and kind_of(core) == "build":
        raise _LeftOut("it only prepares a job that reads the results of others")
    if SAMPLES.search(line.folder) and project.snapshot.hash_of(f"{line.folder}/package.json"):
        raise _LeftOut("it is a sample project, whose packages the other checks would pick up")
    if line.folder not in project.snapshot.folders:
        raise _LeftOut("its folder is not in the project")
    if effects.hazard == REWRITES:
        _keep_from_rewriting(check, effects, is_compared=is_compared)
    elif effects.hazard or effects.is_chore(name):
        raise _LeftOut(effects.hazard or REWRITES)
    elif check.purpose == "other":
        raise _LeftOut("it is not known to be a check")
    check.copy |= may_run_fixers(core)
    words = re.findall(r"[\w+-]+", re.sub(r"^(?:pnpm|yarn) ", "", core))
    label = name or " ".join([*words[:1], *(it for it in words[1:3] if it in _SUBCOMMANDS)])
    return Proposed(f"{line.folder.rpartition('/')[2]} {label}", check, line.job, effects)


def _keep_from_rewriting(check: Check, effects: Effects, *, is_compared: bool) -> None:
    [program, *more] = effects.programs
    is_script = any(task.source == "package" for task in effects.called)
    if is_compared and not more and (checking := without_rewriting(program)):
        check.run, check.purpose = checking, "format"
    elif is_script or not (is_compared or re.match("pre-commit|prek", program.core)):
        raise _LeftOut(REWRITES)  # A copy has no node_modules.
    else:
        check.run += " && git diff --exit-code" if is_compared else ""
        check.purpose, check.copy = "lint", True


def _by_target(line: CiStep) -> list[CiStep]:
    """`make requirements check` is two commands, of which one is a check."""
    targets = make.called(Command(line.script).core)
    head = line.script.removesuffix(" ".join(targets))
    if len(targets) < 2 or head == line.script:
        return [line]
    return [line._replace(script=head + target) for target in targets]


def _patterns(paths: Sequence[str]) -> tuple[str, ...]:
    """A workflow's patterns start at the root, and its `**` need not be a whole part."""
    rooted = (re.sub(r"^(!?)/?(?=[^/]*$)(?!\*\*)", r"\1/", path) for path in paths)
    return tuple(re.sub(r"\*\*(?=[^/])", "**/*", path) for path in rooted)

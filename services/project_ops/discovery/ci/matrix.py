"""The runs of a job's matrix, and which of them suits this machine."""

import re
import shutil
from itertools import islice, product
from typing import Any

from .expressions import UNKNOWN

MAX_RUNS = 256
"""GitHub's own limit."""

_VERSION = re.compile(r"version|^(?:py|python|node|go|rust|ruby|java|toolchain)$", re.IGNORECASE)

Run = dict[str, Any] | None
"""None if the matrix is computed when the workflow runs."""


def runs_of(matrix: Any) -> list[Run]:
    """The newest version first, and before all a Python that is installed."""
    if not isinstance(matrix, dict) or isinstance(matrix.get("include"), str):
        return [None]
    axes = {
        key: values if isinstance(values, list) else [UNKNOWN]
        for key, values in matrix.items()
        if key not in ("include", "exclude")
    }
    every = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    runs = [
        run
        for run in islice(every, MAX_RUNS if axes else 0)
        if not any(_fits(run, excluded, axes) for excluded in _tables(matrix.get("exclude")))
    ]
    added = []
    for included in _tables(matrix.get("include")):
        fitting = [run for run in runs if _fits(run, included, axes)]
        added += [] if fitting else [included]
        for run in fitting:
            run.update(included)
    return [*sorted([*runs, *added], key=_preference, reverse=True)] or [{}]


def without_versions(run: Run) -> Run:
    """Runs that differ only in the version of a language are the same check."""
    return run and {key: UNKNOWN if _VERSION.search(key) else it for key, it in run.items()}


def _tables(listed: Any) -> list[dict[str, Any]]:
    return (
        [it for it in listed[:MAX_RUNS] if isinstance(it, dict)] if isinstance(listed, list) else []
    )


def _fits(run: dict[str, Any], values: dict[str, Any], axes: dict[str, Any]) -> bool:
    return all(run[key] == value for key, value in values.items() if key in axes)


def _preference(run: dict[str, Any]) -> tuple[bool, list[int]]:
    versions = [str(it) for key, it in run.items() if _VERSION.search(key)]
    plain = next((it for it in versions if re.fullmatch(r"\d{1,9}(\.\d{1,9})*", it)), "0")
    return bool(shutil.which(f"python{plain}")), list(map(int, plain.split(".")))

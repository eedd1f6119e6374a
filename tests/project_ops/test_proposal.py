"""What `ally check --init` takes from a CI and from manifests."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ally.project_ops.discovery.ci.expressions import UNKNOWN, render
from ally.project_ops.discovery.declaration import parse
from ally.project_ops.discovery.shell import commands
from ally.project_ops.proposal.propose import propose
from tests.support.projects import package, put, tree_of

WORKFLOW = """\
on:
  pull_request:
env:
  TZ: UTC
  NPM_TOKEN: ${{ secrets.NPM }}
jobs:
  test:
    runs-on: ${{ matrix.os }}
    strategy:
      matrix:
        os: [ubuntu-latest, windows-latest]
        python-version: ['3.9', '3.10']
        part: [api]
        include:
          - {os: windows-latest, part: registry}
    steps:
      - run: npm ci
      - run: npm run build
      - run: |
          rm -rf src
          cd ${{ matrix.part }} && tox -e py${{ matrix.python-version }}
      - run: npm test
        if: matrix.python-version == '3.9' && !cancelled()
      - run: coverage report --fail-under=100
      - run: npm run deploy-test
      - run: pytest flaky
        continue-on-error: true
      - run: pytest --shard ${{ needs.plan.outputs.shard }}
      - run: npm run format && git diff --exit-code
      - uses: pre-commit/action@v3
  release:
    environment: production
    steps:
      - run: npm run test:smoke
"""


def proposed(root, files):
    text = propose(tree_of(put(root, files)).scan()).text()
    return parse(text), text


def workflow(*runs):
    jobs = {"a": {"steps": [{"run": run} for run in runs]}}
    return {".github/workflows/a.yml": {"on": ["pull_request"], "jobs": jobs}}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_checks_of_a_ci_are_taken_and_the_rest_is_named(tmp_path, line_end):
    scripts = {"build": "tsc", "test": "jest", "format": "prettier --write .", "deploy-test": "x"}
    files = {"package.json": package("a", **scripts, lint="eslint"), "api/code": ""}
    text = WORKFLOW.replace("\n", line_end)
    checks, text = proposed(tmp_path, {**files, ".github/workflows/ci.yml": text})
    assert {name: (it.run, it.purpose, it.folder, it.needs) for name, it in checks.items()} == {
        "build": ("npm run build", "build", "", ()),
        "api-test": ("tox -e py", "test", "api", ("build",)),
        "test": ("npm test", "test", "", ("build",)),
        "coverage": ("coverage report --fail-under=100", "lint", "", ("api-test", "test")),
        "format": ("prettier . --check", "format", "", ("build",)),
        "pre-commit": ("pre-commit run --all-files", "lint", "", ()),
    }
    assert (checks["pre-commit"].copy, checks["test"].env) == (True, {"TZ": "UTC"})
    assert all(f"#   {it}" in text for it in ["npm ci", "npm run deploy-test", "pytest --shard …"])


@pytest.mark.parametrize(
    ("files", "runs"),
    [
        (
            {"pyproject.toml": "[tool.black]\n", "tests/test_a.py": "import unittest"},
            ["python3 -m unittest discover -s tests", "black --check ."],
        ),
        ({"tox.ini": "[testenv]\n"}, ["tox run -e py"]),
        (
            {"pyproject.toml": '[tool.hatch.envs.default.scripts]\ntest = "python -m unittest"'},
            ["hatch run test"],
        ),
        (
            {"ruff.toml": "", ".pre-commit-config.yaml": "- id: ruff\n- id: ruff-format"},
            ["pre-commit run --all-files"],
        ),
        ({"pytest.ini": "", **workflow("flake8 src")}, ["flake8 src", "pytest"]),
        ({"ruff.toml": "", **workflow("pytest -x")}, ["pytest -x"]),
        ({"pytest.ini": "", ".github/workflows/a.yml": "jobs: ["}, ["pytest"]),
        (workflow("(cd a && pytest)\npytest b", "make test-env"), []),
        (workflow("./serve &", "pytest e2e"), []),
        (workflow("pytest || true", "mypy a | tee log"), []),
        (workflow("make deps lint", 'jest -t "a \\" b"'), ["make lint", 'jest -t "a \\" b"']),
    ],
)
def test_manifests_fill_in_what_the_ci_lacks(tmp_path, files, runs):
    assert [it.run for it in proposed(tmp_path, files)[0].values()] == runs


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("a.none || format('py{0}', a.text)", "pyX"),
        ("a.text == 'x' && 'it''s' || 'no'", "it's"),
        ("!startsWith(a.text, 'y') && a.none != true", "true"),
        ("a.unknown == 'x' && 'yes' || 'no'", UNKNOWN),
        ("fromJSON(a.text)[0]", UNKNOWN),
    ],
)
def test_expressions(expression, value):
    context = {"a.none": "", "a.text": "X", "a.unknown": UNKNOWN}
    assert render(f"${{{{ {expression} }}}}", context.get) == value


WORDS = ["pytest", "npm run", "tox -e", "cd", "&&", "||", "|", "\n", "'", '"', "\\", "$(", ")", "#"]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sampled_from([*WORDS, "${{", "}}", "\x1b", "]"]), max_size=12).map(" ".join))
def test_any_script_gives_a_valid_file(tmp_path_factory, script):
    checks, _ = proposed(tmp_path_factory.mktemp("project"), workflow(script))
    assert all(commands(check.run) for check in checks.values())
